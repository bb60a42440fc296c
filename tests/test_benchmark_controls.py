"""The benchmarks' ablations modify builtin configs, so a config change can break them."""

import pytest
import torch

from benchmarks.controls import HEADS
from spformer_mm.config.loading import load_config

from .support import build_from_config


@pytest.mark.parametrize('config_name', ['spformer/fit', 'spformer/fit_fast'])
@pytest.mark.parametrize('kind', HEADS)
def test_head_ablation_gives_logits_at_stride_two(kind, config_name):
    config = load_config(config_name, {'model.decode_head.num_classes': 3})
    HEADS[kind](config.model)
    with torch.device('meta'):
        model = build_from_config(config.model).eval()
        assert model(torch.empty(1, 3, 64, 96)).shape == (1, 3, 32, 48)
