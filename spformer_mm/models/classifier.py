"""The base class of the image classifiers."""

from typing import Any

from mmengine.registry import MODELS
from mmpretrain.models import ImageClassifier
from torch import nn

from .features import FeatureChain
from .upstream_inference import reject_band_scaling


@MODELS.register_module()
class AutoImageClassifier(ImageClassifier):
    """``ImageClassifier`` whose neck and head infer ``in_channels`` from the backbone."""

    infers_in_channels = True

    def __init__(
        self, backbone: Any, neck: Any = None, head: Any = None, *arguments: Any, **options: Any
    ) -> None:
        chain = FeatureChain(backbone)
        if not isinstance(backbone, nn.Module):
            chain = FeatureChain(MODELS.build(backbone), backbone.get('in_channels', 3))
        neck = None if neck is None else chain.build_neck(neck)
        super().__init__(chain.layers[0], neck, chain.complete_config(head), *arguments, **options)

    @property
    def _dataset_meta(self) -> dict:
        """MMPretrain's ``get_model`` and inferencers set this from the checkpoint."""
        return self._checkpoint_meta

    @_dataset_meta.setter
    def _dataset_meta(self, meta: dict) -> None:
        reject_band_scaling(meta)
        self._checkpoint_meta = meta
