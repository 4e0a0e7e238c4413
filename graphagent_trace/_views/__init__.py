"""Pictures and arrays of a run."""
