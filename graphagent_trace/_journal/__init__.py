"""The stored formats, both ways: runs, scores and received spans."""
