"""Atomic writes, the output manifest, the cache directory, and image decoding and encoding."""
