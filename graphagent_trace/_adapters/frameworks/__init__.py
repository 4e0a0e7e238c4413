"""One adapter for each framework whose structure we record."""
