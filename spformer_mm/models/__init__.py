"""Networks, registered for both MMSegmentation and MMPretrain."""

import warnings

# The imports below run before registration.py can filter this warning about an unused module.
with warnings.catch_warnings():
    warnings.filterwarnings('ignore', 'Fail to import ``MultiScaleDeformableAttention``')
    import mmcv.cnn.bricks.transformer  # noqa: F401

from .cached_tokens import CachedTokenClassifier
from .classifier import AutoImageClassifier
from .segmentation.block_loss import BlockLoss
from .segmentation.cross_entropy import MeanCrossEntropyLoss
from .segmentation.detail import PixelDetail
from .segmentation.pyramid import SuperpixelPyramid
from .segmentation.segmentor import AsyncSegDataPreProcessor, FastEncoderDecoder, MeanProbabilityTTA
from .segmentation.strided_head import LinearPatchHead
from .segmentation.superpixel_head import SuperpixelHead
from .segmentation.token_mixer import TokenMixer
from .spformer.backbone import SPFormer
from .spformer.cross_attention import CrossAttention
from .spformer.hierarchical import HierarchicalSPFormer
from .spformer.variants import LearnedPositionSPFormer, SuperTokenSampling, SuperTokenViT
from .spnet.backbone import SPNet
from .spnet.classifier import SuperpixelClassifier
from .spnet.ssn import SSN, SSNGenerator
from .vit.backbone import PlainViT
from .vit.from_timm import PretrainedViT

__all__ = [
    'AsyncSegDataPreProcessor', 'AutoImageClassifier', 'BlockLoss', 'CachedTokenClassifier',
    'CrossAttention', 'FastEncoderDecoder', 'HierarchicalSPFormer', 'LearnedPositionSPFormer',
    'LinearPatchHead', 'MeanCrossEntropyLoss', 'MeanProbabilityTTA', 'PixelDetail', 'PlainViT',
    'PretrainedViT', 'SPFormer', 'SPNet', 'SSN', 'SSNGenerator', 'SuperTokenSampling',
    'SuperTokenViT', 'SuperpixelClassifier', 'SuperpixelHead', 'SuperpixelPyramid', 'TokenMixer',
]  # fmt: skip
