"""Registered datasets and transforms."""
