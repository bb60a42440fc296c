"""The location of caches, all of which can be deleted at any time."""

from pathlib import Path

import platformdirs


def get_cache_directory(name: str) -> Path:
    """Return the per-user directory of the cache ``name``. It may not exist or be writable."""
    return platformdirs.user_cache_path('spformer-mm', appauthor=False) / name
