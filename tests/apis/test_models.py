"""``create_model`` and ``load_model``, and checkpoints under OpenMMLab's inference APIs."""

import copy
from collections import Counter

import cv2
import mmpretrain
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from mmengine.registry import DefaultScope
from mmengine.runner import CheckpointLoader
from mmseg.apis import MMSegInferencer, inference_model, init_model
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from spformer_mm import Predictor, create_model, list_models, load_model
from spformer_mm.checkpoints.serialization import read_checkpoint, write_checkpoint
from spformer_mm.config.loading import load_config
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError
from spformer_mm.export.weights import encode_safetensors

from ..support import ARCH

SCENE = draw_scene(np.random.default_rng(0), 96)[0][:75]
BANDS = dict(count=3, low=(1000.0,) * 3, high=(3550.0,) * 3, dtype='uint16', bits=None)


def create_small_model(name='spformer_t16', task='segmentation', num_classes=4, **options):
    return create_model(name, task, num_classes, pretrained=False, arch=ARCH, **options)


@pytest.mark.parametrize('name', list_models())
def test_each_task_returns_its_shape(name):
    images = torch.randn(2, 5, 37, 50)
    segmentor, classifier, backbone = (
        create_small_model(name, task, in_channels=5)
        for task in ('segmentation', 'classification', 'features')
    )
    assert segmentor(images).shape == (2, 4, 37, 50) and classifier(images).shape == (2, 4)
    assert [maps.shape[1] for maps in backbone(images)] == backbone.feature_info.channels()


def test_pretrained_models_reproduce_timm(tmp_path, capsys):
    deit, path = timm.create_model('deit_tiny_patch16_224.fb_in1k').eval(), tmp_path / 'deit.pth'
    torch.save(deit.state_dict(), path)
    images = torch.randn(1, 3, 224, 224)
    classifier = create_model('spformer_t16', 'classification', pretrained=path).eval()
    torch.testing.assert_close(classifier(images), deit(images), atol=1e-3, rtol=0)
    segmentor = create_model('spformer_t16', num_classes=1, pretrained=path)
    assert torch.equal(segmentor.backbone.blocks[5].mlp.fc1.weight, deit.blocks[5].mlp.fc1.weight)
    assert segmentor(images[..., :32, :32]).shape == (1, 1, 32, 32)
    assert capsys.readouterr().out == ''


def test_copy_compiles_without_graph_breaks():
    model, images = create_small_model(out_indices=0).eval(), torch.randn(2, 3, 20, 33)
    model.backbone.stages['0'].iterations[1].pixel_key.register_forward_hook(lambda *_: None)
    compiled = torch.compile(copy.deepcopy(model), backend='eager', fullgraph=True)
    torch.testing.assert_close(compiled(images), model(images))


def test_hooks_fire_on_every_layer():
    model, called = create_small_model(), set()
    layers = {layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)}
    for layer in layers:
        layer.register_forward_hook(lambda module, *_: called.add(module))
    model(torch.randn(2, 3, 32, 32))
    assert called == layers


@pytest.mark.parametrize(
    'arguments, message',
    [
        (('spformer_s61',), 'did you mean spformer_s'),
        (('spformer_s16', 'detection'), "task is 'detection'"),
        (('spformer_s16',), 'num_classes must be a positive integer; got None'),
        (('spformer_s16_paper', 'features'), 'pass pretrained=False'),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        create_model(*arguments)


def test_loaded_segmentor_matches_predictor_with_windows(trained):
    model = load_model(trained[1])
    model.test_cfg.update(crop_size=(48, 48), stride=(32, 32))
    predictor = Predictor(trained[1], options={'model.test_cfg': model.test_cfg})
    rgb = (SCENE[..., ::-1] / 255 - model.mean) / model.std
    with torch.no_grad():
        logits = model(torch.from_numpy(rgb).permute(2, 0, 1)[None].float())
    np.testing.assert_allclose(logits[0].softmax(0), predictor.probabilities(SCENE), atol=1e-4)
    assert model.classes == predictor.classes


class OpCounter(TorchDispatchMode):
    """Counts the ops that are not views."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.counts[op.overloadpacket.__name__] += not op.is_view
        return op(*args, **(kwargs or {}))


@torch.no_grad()
def test_module_adds_only_upsampling(trained):
    module, segmentor = load_model(trained[1]), Predictor(trained[1], device='cpu').model
    images = torch.randn(1, 3, 32, 1024)  # Three windows.
    module(images)  # Fills the cache of neighbor tables.
    with OpCounter() as actual:
        module(images)
    with OpCounter() as reference:
        segmentor.compute_coarse_logits(images)
    assert actual.counts - reference.counts == {'upsample_bilinear2d': 1}


def test_loaded_spnet_matches_predictor(trained_classifier):
    model, predictor = load_model(trained_classifier), Predictor(trained_classifier)
    batch = predictor.model.data_preprocessor(predictor.prepare(SCENE))
    logits = model(batch['inputs'], batch['data_samples'][0].superpixels[None])
    np.testing.assert_allclose(logits[0].softmax(0).detach(), predictor.classify(SCENE), atol=1e-6)
    with pytest.raises(UserError, match='model\\(images, superpixels\\)'):
        model(batch['inputs'])


def test_mmseg_apis_apply_band_scaling_and_test_scale(trained, tmp_path):
    config = load_config(trained[1].parent / 'tiny.py')
    config.train_dataloader.dataset.bands = BANDS
    config.test_dataloader.dataset.pipeline.insert(1, dict(type='Resize', scale_factor=0.75))
    config.dump('config.py')
    predictor = Predictor(trained[1])
    meta = {'dataset_meta': {**predictor.meta['dataset_meta'], 'bands': BANDS}}
    (tmp_path / 'model.safetensors').write_bytes(encode_safetensors(predictor.model, config, meta))
    image = SCENE.astype(np.uint16) * 10 + 1000
    cv2.imwrite('a.png', image)
    expected = Predictor('model.safetensors').segment('a.png')
    assert len(np.unique(expected)) > 1
    with DefaultScope.overwrite_default_scope('mmseg'):
        model = init_model('config.py', 'model.safetensors', 'cpu')
        inferencer = MMSegInferencer('config.py', 'model.safetensors', device='cpu')
        for source in ('a.png', image):
            actual = inference_model(model, source).pred_sem_seg.data[0]
            np.testing.assert_array_equal(actual, expected)
            np.testing.assert_array_equal(inferencer(source)['predictions'], expected)
        config.train_dataloader.dataset.bands = None
        with pytest.raises(UserError, match='a.png: holds uint16 values'):
            MMSegInferencer(config, 'model.safetensors', device='cpu')('a.png')


def test_third_party_safetensors_stay_flat():
    safetensors.torch.save_file({'module.weight': torch.ones(1)}, 'other.safetensors')
    assert CheckpointLoader.load_checkpoint('other.safetensors') == {'module.weight': torch.ones(1)}


def test_mmpretrain_rejects_band_scaling(trained_classifier, tmp_path):
    checkpoint = read_checkpoint(trained_classifier)
    checkpoint['meta']['dataset_meta']['bands'] = BANDS
    write_checkpoint(checkpoint, tmp_path / 'scaled.pth')
    with pytest.raises(UserError, match='spformer_mm.Predictor'):
        mmpretrain.get_model(str(trained_classifier.parent / 'tiny.py'), 'scaled.pth')
