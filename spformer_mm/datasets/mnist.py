"""MNIST, read from its four gzipped files. mmpretrain's class writes into the data directory."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS

from spformer_mm.errors import UserError


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, '>u4', content[3], 4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise UserError(f'{path}: not a readable MNIST file ({error})') from error


@DATASETS.register_module()
class GzippedMNIST(BaseDataset):
    METAINFO = {'classes': tuple('0123456789')}

    def __init__(self, data_root: str, split: str, **options: Any) -> None:
        if split not in ('train', 'test'):
            raise UserError(f"split is {split!r}; expected 'train' or 'test'")
        self._prefix = Path(data_root, 'train' if split == 'train' else 't10k')
        super().__init__(**options)

    def load_data_list(self) -> list[dict]:
        images = _read_idx(Path(f'{self._prefix}-images-idx3-ubyte.gz'))
        labels = _read_idx(Path(f'{self._prefix}-labels-idx1-ubyte.gz'))
        pairs = zip(images, labels.tolist(), strict=True)
        return [{'img': image.copy(), 'gt_label': label} for image, label in pairs]
