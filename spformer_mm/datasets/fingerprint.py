"""A dataset fingerprint that does not depend on the location of the data."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

# Reading every file of a large dataset would take as long as an epoch.
_MAX_READ_SAMPLES = 128


def compute_data_fingerprint(dataset: Any) -> str | None:
    """Hash every sample's name and label, and the content of evenly spaced samples."""
    if not hasattr(dataset, 'get_data_info'):
        return None
    digest, stride, files = hashlib.sha256(), -(-len(dataset) // _MAX_READ_SAMPLES), {}
    for index in range(len(dataset)):
        sample = dataset.get_data_info(index)
        digest.update(
            repr((os.path.basename(sample.get('img_path', '')), sample.get('gt_label'))).encode()
        )
        if index % stride == 0:
            digest.update(np.asarray(sample.get('img', 0)).tobytes())
            files.update(
                dict.fromkeys(sample.get(key) or '' for key in ('img_path', 'seg_map_path'))
            )
    for path in filter(os.path.isfile, files):
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()[:32]
