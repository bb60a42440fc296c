from pathlib import Path

import mmpretrain
import mmseg
import pytest

from spformer_mm.config.loading import load_config
from spformer_mm.config.signatures import inspect_constructor
from spformer_mm.config.validation import validate_config
from spformer_mm.errors import UserError


class Base:
    def __init__(self, width, depth=1):
        pass


class Forwarding(Base):
    def __init__(self, size, **options):
        options.setdefault('width', 1)
        super().__init__(**options)


class Consuming(Base):
    def __init__(self, **options):
        self.extra = options.pop('extra')
        super().__init__(**options)


def test_inspect_constructor_follows_only_forwarded_arguments():
    assert inspect_constructor(Forwarding) == ({'size', 'width', 'depth'}, {'size'})
    assert inspect_constructor(Consuming) == (None, set())


@pytest.mark.parametrize(
    'package, name',
    [
        (mmseg, 'pspnet/pspnet_r50-d8_4xb4-80k_ade20k-512x512.py'),
        (mmseg, 'segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py'),
        (mmpretrain, 'deit/deit-small_4xb256_in1k.py'),
    ],
)
def test_upstream_config_is_valid_until_misspelled(package, name):
    config = load_config(Path(package.__path__[0], '.mim/configs', name))
    validate_config(config)
    config.train_dataloader.dataset.pipeline[0].to_float = True
    with pytest.raises(UserError, match="pipeline.0: .* 'to_float'; did you mean to_float32"):
        validate_config(config)


@pytest.mark.parametrize(
    'key, message',
    [
        ('val_evaluator', 'val_evaluator is missing'),
        ('model.backbone.type', 'model.backbone.type is missing'),
        ('train_dataloader.sampler', "requires the argument 'sampler'"),
        ('train_dataloader.dataset.split', "requires the argument 'split'"),
    ],
)
def test_missing_key_is_named(key, message):
    parent = config = load_config('spformer/custom_t16')
    *path, name = key.split('.')
    for part in path:
        parent = parent[part]
    parent.pop(name)
    with pytest.raises(UserError, match=message):
        validate_config(config)


def test_run_must_outlast_warmup():
    validate_config(load_config('spformer/imagenet_s16', {'train_cfg.max_epochs': 6}))
    with pytest.raises(UserError, match=r'max_epochs=5 must exceed param_scheduler\.1\.begin=5'):
        validate_config(load_config('spformer/imagenet_s16', {'train_cfg.max_epochs': 5}))
