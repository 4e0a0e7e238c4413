"""Runs as training data, and the models that learn from them."""
