"""What each step waited for, and what a change in its timing would do."""
