"""Selecting a training config for a dataset and a time budget."""
