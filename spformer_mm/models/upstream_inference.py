"""Making the inference APIs of MMSegmentation and MMPretrain read images as training did.

They decode files with OpenCV to 8-bit BGR, because no dataset replaces their loading step.
"""

from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from spformer_mm.checkpoints.migration import upgrade_meta
from spformer_mm.errors import UserError
from spformer_mm.fileio.decoding import decode_raster
from spformer_mm.indexing.bands import BandImage, Bands
from spformer_mm.indexing.meta import DatasetMeta


@TRANSFORMS.register_module()
class ReloadBands(BaseTransform):
    """Replaces the image that ``LoadImageFromFile`` decoded with the one that training would see.

    Args:
        bands: The fields of ``Bands``, or None if they are unknown, which allows only uint8.
    """

    def __init__(self, bands: dict | None) -> None:
        self.bands = Bands(**bands) if bands else None

    def transform(self, results: dict) -> dict:
        if path := results.get('img_path'):
            image = BandImage.from_raster(decode_raster(path))
        else:
            array = np.atleast_3d(results['img'])
            image = BandImage(array[..., ::-1] if array.shape[2] == 3 else array)
        if self.bands is None and image.values.dtype != np.uint8:
            raise UserError(
                f'{path or "the array"}: holds {image.values.dtype} values, and the config stores '
                'no band scaling; use the config in the work directory, or spformer_mm.Predictor'
            )
        values = (self.bands or Bands()).read(path or 'the array', image)
        results.update(img=values, img_shape=values.shape[:2], ori_shape=values.shape[:2])
        return results


def adapt_test_pipelines(config: Any, dataset_meta: dict | None) -> None:
    """Give a ``FolderDataset`` config, in place, the test pipeline that ``Predictor`` runs.

    ``inference_model`` reads ``test_pipeline``, and ``MMSegInferencer`` the test loader's.
    """
    dataset, train_dataset = (
        (config.get(key) or {}).get('dataset') or {}
        for key in ('test_dataloader', 'train_dataloader')
    )
    if dataset.get('type') != 'FolderDataset' or not dataset.get('pipeline'):
        return
    bands = dataset.get('bands') or train_dataset.get('dataset', train_dataset).get('bands')
    if dataset_meta and 'labels' in dataset_meta:
        bands = asdict(_get_bands(dataset_meta))
    load, *steps = (step for step in dataset['pipeline'] if step['type'] != 'ReloadBands')
    dataset['pipeline'] = [load, {'type': 'ReloadBands', 'bands': bands}, *steps]
    config['test_pipeline'] = deepcopy(dataset['pipeline'])


def reject_band_scaling(dataset_meta: dict | None) -> None:
    """Raise ``UserError`` if the model was not trained on 8-bit gray or color images."""
    bands = _get_bands(dataset_meta)
    if bands.low or bands.count != 3 or (bands.bits or 8) > 8:
        raise UserError(
            f"this model scales {bands.count} bands of its own range, but MMPretrain's inference "
            'APIs read 8-bit color; use spformer_mm.Predictor or spformer_mm.load_model'
        )


def _get_bands(dataset_meta: dict | None) -> Bands:
    return DatasetMeta.from_dict(upgrade_meta({'dataset_meta': dataset_meta})['dataset_meta']).bands
