#!/usr/bin/env python
"""Equivalent to ``spformer-mm test``."""

import sys

from spformer_mm.cli import main

if __name__ == '__main__':
    sys.argv.insert(1, 'test')
    sys.exit(main())
