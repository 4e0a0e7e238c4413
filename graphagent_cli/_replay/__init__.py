"""What `graphagent replay` runs, and what it says of that."""
