"""The workflows behind the commands and the Python API."""
