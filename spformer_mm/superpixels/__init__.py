"""Superpixel generators: RGB uint8 ``[H,W,3]`` -> int32 labels ``[H,W]`` with ids 0..k-1."""

from ._skimage import felzenszwalb, quickshift
from ._slic import slic
from ._watershed import watershed
from .seeds import patches

GENERATORS = {
    'patch': patches,
    'watershed': watershed,
    'slic': slic,
    'felzenszwalb': felzenszwalb,
    'quickshift': quickshift,
}

__all__ = ['GENERATORS', 'felzenszwalb', 'patches', 'quickshift', 'slic', 'watershed']
