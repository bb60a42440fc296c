"""Indexing a data directory into an immutable ``DatasetIndex``."""
