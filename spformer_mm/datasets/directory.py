"""The segmentation dataset for a data directory in any supported format."""

from dataclasses import replace
from typing import Any

from mmcv.transforms import BaseTransform
from mmengine.registry import DATASETS, TRANSFORMS
from mmseg.datasets import BaseSegDataset

from spformer_mm.errors import UserError
from spformer_mm.indexing.bands import Bands, to_uint8_image
from spformer_mm.indexing.labels import Labels
from spformer_mm.indexing.splits import SPLITS, find_common_directory

from .index_scope import build_scoring_metainfo, resolve_index


@TRANSFORMS.register_module()
class LoadAnyImage(BaseTransform):
    """``LoadImageFromFile`` for any bands and depth, whose errors name the file."""

    def __init__(self, bands: Bands | None = None, to_uint8: bool = False) -> None:
        self.bands, self.to_uint8 = bands or Bands(), to_uint8

    def transform(self, results: dict) -> dict:
        image = self.bands.read(results['img_path'])
        image = to_uint8_image(image) if self.to_uint8 else image
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        return results


@TRANSFORMS.register_module()
class LoadFolderMask(BaseTransform):
    """``LoadAnnotations`` for a ``FolderDataset``."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    def transform(self, results: dict) -> dict:
        results['gt_seg_map'] = results['sample'].read_labels(self.labels)
        results['seg_fields'].append('gt_seg_map')
        return results


def replace_steps(pipeline: Any, replacements: dict[str, dict]) -> Any:
    """Return a pipeline config in which ``replacements`` replace steps by type, at any depth."""
    if isinstance(pipeline, list):
        return [replace_steps(step, replacements) for step in pipeline]
    if not isinstance(pipeline, dict):
        return pipeline
    if isinstance(kind := pipeline.get('type'), str) and kind in replacements:
        if options := [key for key, value in pipeline.items() if value and key != 'type']:
            raise UserError(f'{kind} takes no options with a data directory; remove {options[0]}')
        return dict(replacements[kind])
    return {key: replace_steps(value, replacements) for key, value in pipeline.items()}


@DATASETS.register_module()
class FolderDataset(BaseSegDataset):
    """One split of a data directory. ``index_dataset`` documents the arguments.

    The pipeline names mmseg's two loading steps, because mmseg's inference APIs look for those
    names. This class replaces them with ``LoadAnyImage`` and ``LoadFolderMask``.

    Args:
        splits: The splits that are indexed together, and so share their classes.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        pipeline: list | None = None,
        splits: tuple[str, ...] = SPLITS,
        labels: dict | None = None,
        image_bits: int | None = None,
        mask_orientation: str | None = None,
        bands: dict | None = None,
        reading: str | None = None,
        held_out: str | None = None,
        **options: Any,
    ) -> None:
        index = resolve_index(
            data_root, split, splits, labels=Labels(**labels) if labels else None,
            bands=Bands(**bands) if bands else None, held_out=held_out, reading=reading,
            image_bits=image_bits, mask_orientation=mask_orientation,
        )  # fmt: skip
        meta, self._samples = index.meta, index.samples[split]
        assert meta.labels
        loaders: dict[str, dict] = {
            'LoadImageFromFile': {'type': 'LoadAnyImage', 'bands': meta.bands},
            'LoadAnnotations': {'type': 'LoadFolderMask', 'labels': meta.labels},
        }
        super().__init__(
            data_root=data_root,
            metainfo={'classes': meta.classes, 'palette': meta.palette},
            pipeline=replace_steps(pipeline or [], loaders),
            ignore_index=meta.labels.ignore_index,
            **options,
        )
        image_root = find_common_directory([sample.image for sample in self._samples])
        if image_root.is_relative_to(index.root / 'images' / split):
            image_root = index.root / 'images' / split
        # Set after the base class, which would read each string in metainfo as a file name.
        self._metainfo.update(replace(meta, image_folder=str(image_root)).to_dict())
        self._metainfo.update(build_scoring_metainfo(index, split, self))

    def load_data_list(self) -> list[dict]:
        return [
            {
                'img_path': str(sample.image),
                'seg_map_path': str(sample.source),
                'sample': sample,
                'ignore_index': self.ignore_index,
                'reduce_zero_label': False,
                'seg_fields': [],
            }
            for sample in self._samples
        ]
