"""The one interface that answers queries about stored runs, and its kinds."""
