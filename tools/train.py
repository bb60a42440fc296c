#!/usr/bin/env python
"""Equivalent to ``spformer-mm train``."""

import sys

from spformer_mm.cli import main

if __name__ == '__main__':
    sys.argv.insert(1, 'train')
    sys.exit(main())
