"""The classification dataset for one directory of images per class."""

from collections.abc import Sequence
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS

from spformer_mm.indexing.bands import Bands
from spformer_mm.indexing.labels import Labels

from .directory import replace_steps
from .index_scope import build_scoring_metainfo, resolve_index


@DATASETS.register_module()
class ClassFolderDataset(BaseDataset):
    """``data_root/[SPLIT/]CLASS/**``. ``index_dataset`` documents the arguments."""

    def __init__(
        self,
        data_root: str,
        split: str,
        pipeline: list | None = None,
        splits: Sequence[str] = (),
        classes: Sequence[str] | None = None,
        image_bits: int | None = None,
        bands: dict | None = None,
        held_out: str | None = None,
        **options: Any,
    ) -> None:
        # With the classes given, as in a dumped config, no training split is needed.
        index = resolve_index(
            data_root, split, splits or ([] if classes else ['train']), task='classification',
            labels=Labels(tuple(classes)) if classes else None,
            bands=Bands(**bands) if bands else None, held_out=held_out, image_bits=image_bits,
        )  # fmt: skip
        self._samples = index.samples[split]
        # mmpretrain's augmentations and the superpixel generators require uint8.
        loader = {'type': 'LoadAnyImage', 'bands': index.meta.bands, 'to_uint8': True}
        super().__init__(
            pipeline=replace_steps(pipeline or [], {'LoadImageFromFile': loader}), **options
        )
        self._metainfo.update(index.meta.to_dict() | build_scoring_metainfo(index, split, self))

    def load_data_list(self) -> list[dict]:
        return [{'img_path': str(path), 'gt_label': label} for path, label in self._samples]
