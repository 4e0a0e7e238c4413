"""Fields, conditions and groups. Nothing here reads a file."""
