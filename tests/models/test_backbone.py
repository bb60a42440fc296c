import pytest
import torch
from timm.layers import Mlp, resample_abs_pos_embed
from timm.models.vision_transformer import Block

from spformer_mm.errors import UserError
from spformer_mm.models.spformer.backbone import SPFormer
from spformer_mm.models.spformer.cross_attention import CrossAttention, PixelUpdate
from spformer_mm.models.vit.backbone import resample_positions
from spformer_mm.models.vit.block import CheckpointedMlp

from ..literal import build_reference_model
from ..support import ARCH, build_from_config, randomize_parameters


def compute_gradients(model, images):
    model.zero_grad()
    torch.manual_seed(1)
    sum(
        (output * torch.randn(output.shape).to(output)).sum() for output in model(images)
    ).backward()
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize(
    'options',
    [
        {},
        dict(stem='conv', pixel_stride=8, iterations=1),
        dict(
            token_start='conv', prefix_tokens=2, stage_blocks=(0, 1, 2), iterations=3, cell_size=3
        ),
    ],
)
def test_outputs_and_gradients_match_reference(options):
    model = randomize_parameters(
        SPFormer(ARCH, out_pixels=True, out_indices=(0, -1), **options)
    ).double()
    reference, images = build_reference_model(model), torch.randn(2, 3, 37, 70, dtype=torch.float64)
    torch.testing.assert_close(model(images), reference(images))
    actual = compute_gradients(model, images)
    torch.testing.assert_close(actual, compute_gradients(reference, images))
    assert all(gradient.abs().max() > 1e-9 for gradient in actual.values())


@pytest.mark.parametrize('stem', ['patchify', 'conv'])
@pytest.mark.parametrize('size, channels', [((1, 1), 3), ((17, 33), 1), ((64, 15), 5)])
def test_output_shapes(size, channels, stem):
    model = SPFormer(ARCH, in_channels=channels, stem=stem, out_pixels=True)
    pixels, tokens = model(torch.randn(1, channels, *size))
    assert pixels.shape == (1, 8, *[-(-side // 4) for side in size])
    assert tokens.shape == (1, 24, *[-(-side // 16) for side in size])
    assert tokens.isfinite().all()


@pytest.mark.parametrize('size', [(40, 40), (400, 400)], ids=['short', 'long sequence'])
def test_checkpointing_preserves_gradients(size):
    model, images = (
        randomize_parameters(SPFormer(ARCH, drop_path_rate=0.3)),
        torch.randn(2, 3, *size),
    )
    expected = compute_gradients(model, images)
    model.with_cp = True
    torch.testing.assert_close(compute_gradients(model, images), expected)


def test_early_out_index_leaves_no_unused_parameter():
    actual = compute_gradients(SPFormer(ARCH, out_indices=1), torch.randn(1, 3, 32, 32))
    assert all(gradient is not None for gradient in actual.values())
    assert all(
        gradient.stride() == torch.empty(gradient.shape).stride() for gradient in actual.values()
    )
    assert not any(name.startswith(('blocks.2', 'stages.2')) for name in actual)


def test_frozen_stages_keep_weights_and_statistics():
    model = SPFormer(ARCH, stem='conv', frozen_stages=1).train()
    trainable = {
        '.'.join(name.split('.')[:2])
        for name in compute_gradients(model, torch.randn(2, 3, 32, 32))
    }
    assert trainable == {'blocks.1', 'blocks.2', 'stages.2', 'norm.weight', 'norm.bias'}
    assert model.stem[1].num_batches_tracked == 0


@pytest.mark.parametrize('size', [(1, 1), (5, 14), (32, 43)])
def test_resample_positions_matches_timm(size):
    positions = torch.randn(1, 14, 14, 6)
    expected = resample_abs_pos_embed(positions.flatten(1, 2), list(size), [14, 14], 0)
    torch.testing.assert_close(resample_positions(positions, *size).flatten(1, 2), expected)


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(arch='huge'), "arch is 'huge'"),
        (dict(stem='x'), "stem is 'x'"),
        (dict(stem='conv', pixel_stride=3), 'pixel_stride is 3'),
        (dict(out_indices=3), 'out_indices=3'),
        (dict(cross_heads=5), 'cross_heads=5'),
        (dict(out_type='cls_token'), "out_type='cls_token'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(UserError, match=message):
        SPFormer(**{'arch': ARCH, **options})


def test_checkpointed_mlp_matches_timm():
    checkpointed, plain = randomize_parameters(CheckpointedMlp(6, 24)), Mlp(6, 24)
    plain.load_state_dict(checkpointed.state_dict())
    tokens = torch.randn(2, 600, 6, requires_grad=True)
    actual, expected = checkpointed(tokens), plain(tokens)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), [tokens, *checkpointed.parameters()]),
        torch.autograd.grad(expected.square().sum(), [tokens, *plain.parameters()]),
    )


def test_bf16_preserves_small_pixel_update():
    model, images = SPFormer(ARCH, out_pixels=True), torch.randn(1, 3, 64, 64)
    randomize_parameters(model.stages)

    def compute_update(use_bf16):
        with torch.autocast('cpu', torch.bfloat16, enabled=use_bf16):
            maps = []
            for scale in (1e-5, 0):
                for name, gamma in model.named_parameters():
                    if name.endswith('gamma'):
                        gamma.data.fill_(scale)
                maps.append(model(images)[0])
        return maps[0] - maps[1]

    assert (compute_update(True) - compute_update(False)).norm() < 0.1 * compute_update(
        False
    ).norm()


@pytest.mark.parametrize(
    'backbone',
    [
        dict(type='SPFormer', arch=ARCH, stem='conv'),
        dict(type='LearnedPositionSPFormer', arch=ARCH),
        dict(type='SuperTokenViT', arch=ARCH),
        dict(type='PlainViT', arch=ARCH),
        dict(type='HierarchicalSPFormer', widths=(8, 8, 8, 8), depths=(1, 1, 1, 1)),
    ],
    ids=lambda backbone: backbone['type'],
)
def test_residual_streams_stay_float32(backbone):
    model, dtypes = build_from_config(backbone), []
    for layer in model.modules():
        if isinstance(layer, Block | CrossAttention | PixelUpdate):
            layer.register_forward_pre_hook(
                lambda _, arguments: dtypes.extend(t.dtype for t in arguments[:2])
            )
    with torch.autocast('cpu', torch.bfloat16):
        model(torch.randn(2, 3, 64, 64))
    assert set(dtypes) == {torch.float32}


@pytest.mark.parametrize('locality', [False, True])
def test_load_state_dict_zeroes_only_missing_locality_bias(locality):
    source = randomize_parameters(SPFormer(ARCH, locality=locality))
    model, images = SPFormer(ARCH, locality=True), torch.randn(1, 3, 48, 48)
    model.load_state_dict(source.state_dict())
    torch.testing.assert_close(model(images), source(images))
    assert model.stages['0'].iterations[0].place_bias.any() == locality
