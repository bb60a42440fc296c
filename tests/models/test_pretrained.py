import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F

from spformer_mm.config.loading import load_config
from spformer_mm.errors import UserError
from spformer_mm.models.spformer.backbone import SPFormer
from spformer_mm.models.vit.backbone import PlainViT
from spformer_mm.models.vit.from_timm import convert_timm_weights, load_timm_model

from ..support import ARCH, ARCH_OVERRIDE, build_from_config, randomize_parameters

DEIT = 'deit_tiny_patch16_224.fb_in1k'


@pytest.mark.parametrize('file', ['deit.pth', 'deit.safetensors'])
def test_deit_initialization_matches_timm_logits(file):
    deit = timm.create_model(DEIT).eval()
    if file.endswith('.pth'):
        torch.save({'model': deit.state_dict()}, file)
    else:
        safetensors.torch.save_file(deit.state_dict(), file)
    config = load_config('spformer/imagenet_t16_from_deit', {'model.init_cfg.checkpoint': file})
    model = build_from_config(config.model, 'mmpretrain').eval()
    model.init_weights()
    images = torch.randn(2, 3, 224, 224)
    torch.testing.assert_close(model(images), deit(images), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    'kind, options',
    [(PlainViT, {}), (SPFormer, dict(token_start='conv', pixel_dims=50, layer_scale=0.0))],
)
def test_registers_layer_scale_and_normalization_are_converted(kind, options):
    vit = timm.create_model(
        'vit_tiny_patch16_224.augreg_in21k', embed_dim=24, num_heads=2, depth=3, img_size=64,
        reg_tokens=2, no_embed_class=True, init_values=1.0,
    )  # fmt: skip
    randomize_parameters(vit, 0.1).eval()
    backbone = kind(arch=ARCH, img_size=64, prefix_tokens=3, block_layer_scale=1.0, **options)
    backbone.load_state_dict(convert_timm_weights(vit, backbone))
    colors = torch.rand(2, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    (actual,) = backbone((colors - mean) / std)
    torch.testing.assert_close(actual.flatten(2).mT, vit.forward_features(2 * colors - 1)[:, 3:])


@pytest.mark.parametrize('name, prefix', [('dinov2', 1), ('reg4_dinov2', 5)])
def test_patch_14_conversion_matches_timm(name, prefix):
    vit = timm.create_model(
        f'vit_small_patch14_{name}', embed_dim=24, num_heads=2, depth=3, img_size=42
    )
    images = torch.randn(1, 3, 42, 42)
    expected = randomize_parameters(vit, 0.1).eval().forward_features(images)[:, prefix:]
    patches = images.unfold(2, 14, 14).unfold(3, 14, 14).flatten(1, 3)
    enlarged = F.interpolate(patches, 16, mode='bicubic', antialias=True).view(1, 3, 3, 3, 16, 16)
    for inputs, geometry in (
        (images, dict(pixel_stride=2, cell_size=7, img_size=42)),
        (enlarged.transpose(3, 4).reshape(1, 3, 48, 48), dict(img_size=48)),
    ):
        options = dict(
            token_start='conv', pixel_dims=48, prefix_tokens=prefix, block_layer_scale=1.0
        )
        backbone = SPFormer(ARCH, **options, **geometry)
        backbone.load_state_dict(convert_timm_weights(vit, backbone))
        torch.testing.assert_close(backbone(inputs)[0].flatten(2).mT, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    'name, options, message',
    [
        (DEIT, dict(arch='small'), 'heads'),
        (DEIT, dict(pixel_dims=32), 'pixel_dims >= 48'),
        (DEIT, dict(token_start='pool'), 'token_start'),
        (DEIT, dict(prefix_tokens=0), 'prefix'),
        ('resnet18', {}, 'resnet18 is not a plain ViT'),
        ('deit_tiny_distilled_patch16_224', {}, 'not a plain ViT'),
        ('no_such_model', {}, 'no_such_model'),
    ],
)
def test_incompatible_vit_raises(name, options, message):
    torch.save(timm.create_model(DEIT).state_dict(), 'deit.pth')
    options = {
        'arch': 'tiny',
        'pixel_dims': 48,
        'token_start': 'conv',
        'prefix_tokens': 1,
        **options,
    }
    init_cfg = dict(type='PretrainedViT', model=name, checkpoint='deit.pth')
    with pytest.raises(UserError, match=message):
        SPFormer(init_cfg=init_cfg, **options).init_weights()


@pytest.mark.parametrize('dataset', ['ade20k', 'pascal_context'])
@pytest.mark.parametrize('classifier, suffix', [('s16', '_paper'), ('s16_from_deit', '')])
def test_imagenet_checkpoint_loads_into_segmentor(dataset, classifier, suffix):
    overrides = {'model.backbone.arch': ARCH_OVERRIDE}
    source = randomize_parameters(
        build_from_config(
            load_config(f'spformer/imagenet_{classifier}', overrides).model, 'mmpretrain'
        )
    )
    torch.save({'state_dict': source.state_dict()}, 'imagenet.pth')
    config = load_config(f'spformer/{dataset}_s16{suffix}', overrides)
    config.model.backbone.init_cfg = dict(type='Pretrained', checkpoint='imagenet.pth')
    segmentor = build_from_config(config.model)
    segmentor.init_weights()
    images = torch.randn(1, 3, *config.model.test_cfg.crop_size)
    source.backbone.out_type = 'featmap'
    torch.testing.assert_close(
        segmentor.eval().backbone(images)[-1], source.eval().backbone(images)[-1]
    )
    assert segmentor.backbone.load_state_dict(source.backbone.state_dict()).missing_keys == []


def test_paper_config_requires_checkpoint():
    config = load_config('spformer/ade20k_s16_paper', {'model.backbone.arch': ARCH_OVERRIDE})
    with pytest.raises(UserError, match='init_cfg.checkpoint'):
        build_from_config(config.model).init_weights()


def test_invalid_weights_error_names_source(monkeypatch):
    torch.save({'pos_embed': torch.zeros(7), 'patch_embed.proj.weight': torch.zeros(2)}, 'bad.pth')
    with pytest.raises(UserError, match='bad.pth: '):
        load_timm_model('deit_tiny_patch16_224', 'bad.pth', plain_vit=True)
    monkeypatch.setattr(timm, 'create_model', lambda *_, **__: safetensors.torch.load(b'cut'))
    with pytest.raises(UserError, match='timm cannot load deit_tiny'):
        load_timm_model('deit_tiny_patch16_224')
