import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
import tifffile
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from PIL import Image, ImageOps

from spformer_mm.apis import export as export_api
from spformer_mm.apis.image_inputs import read_image
from spformer_mm.apis.predictor import Predictor
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import load_config
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError
from spformer_mm.evaluation.mask_encoding import MaskEncoding
from spformer_mm.export import onnx_package, onnx_runner
from spformer_mm.export.onnx_export import OnnxExportWrapper
from spformer_mm.export.pipeline_steps import describe_resize_step
from spformer_mm.fileio.encoding import write_image
from spformer_mm.indexing.bands import Bands
from spformer_mm.superpixels import watershed

from ..support import (
    ARCH_OVERRIDE,
    ROOT,
    evaluate_metrics,
    randomize_parameters,
    run,
    write_child_config,
    write_tiny_spnet,
)

SCENE = draw_scene(np.random.default_rng(9))[0]


def run_onnx(path, bgr, **inputs):
    model = onnx.load(path)
    assert {node.domain for node in model.graph.node} == {''} and not model.functions
    image = bgr[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    return onnxruntime.InferenceSession(path).run(None, {'image': image, **inputs})[0][0]


def export_classifier(config):
    model = randomize_parameters(build_model(load_config(config)), 0.2)
    torch.save(model.state_dict(), 'model.pth')
    assert run('export', config, 'model.pth', '--out', 'model.onnx') == 0
    predictor = Predictor(config, 'model.pth')
    np.testing.assert_allclose(
        Predictor('model.onnx').classify(SCENE), predictor.classify(SCENE), rtol=1e-3
    )
    predictor.pipeline.transforms = predictor.pipeline.transforms[-1:]  # no resizing
    return predictor


@pytest.fixture(scope='module')
def onnx_export(trained, tmp_path_factory):
    """An export of a model with resizing, sliding windows, and GPU-only execution settings."""
    directory = tmp_path_factory.mktemp('onnx_export')
    steps = (
        "[dict(type='LoadImageFromFile'), dict(type='Resize', scale=(160, 70), keep_ratio=True), "
    )
    steps += "dict(type='LoadAnnotations'), dict(type='PackSegInputs')]"
    config = write_child_config(
        directory,
        trained[0],
        'model = dict(test_cfg=dict(crop_size=(48, 48), stride=(32, 32)))',
        f'test_dataloader = dict(dataset=dict(pipeline={steps}))',
    )
    flags = ('--cfg-options', 'precision=fp16', 'ops_backend=mmcv')
    assert run('export', config, trained[1], '--out', directory / 'model.onnx', *flags) == 0
    return config, directory / 'model.onnx'


def test_segmentor_graph_accepts_any_size(trained, onnx_export):
    for height, width in ((1, 1), (128, 96), (45, 127)):
        image = np.ascontiguousarray(SCENE[:height, :width])
        expected = Predictor(*trained).segment(image)
        assert (run_onnx(onnx_export[1], image).argmax(0) == expected).mean() > 0.999
    assert str(ROOT).encode() not in onnx_export[1].read_bytes()


def test_runner_matches_predictor_without_torch(trained, onnx_export):
    config, model = onnx_export
    images = {'wide.png': SCENE[:45], 'tall.jpg': SCENE[:, :77], 'gray.png': SCENE[..., 0]}
    for name, image in images.items():
        write_image(Path('in', name), image)
    write_image(Path('deep.png'), SCENE.astype(np.uint16))
    write_image(Path('existing.png'), SCENE)
    write_image(Path('masks/existing.png'), SCENE[:1, :1])
    script = 'import runpy, sys; sys.modules.update(torch=None, spformer_mm=None); del sys.argv[0]'
    script += "; runpy.run_path(sys.argv[0], run_name='__main__')"
    arguments = [
        model.with_name('spformer_runner.py'),
        model,
        'deep.png',
        'existing.png',
        *Path('in').iterdir(),
    ]
    process = subprocess.run(
        [sys.executable, '-c', script, *arguments], capture_output=True, text=True
    )
    assert (
        process.returncode == 1 and 'deep.png: the model takes 3 bands of uint8' in process.stderr
    )
    assert 'existing.png: ' in process.stderr and cv2.imread('masks/existing.png').shape == (
        1,
        1,
        3,
    )
    assert run('predict', model, 'in', '--out', 'out') == 0
    for path in Path('in').iterdir():
        expected = Predictor(config, trained[1]).segment(path)
        assert len(np.unique(expected)) > 1 or path.stem == 'gray'
        for directory in ('masks', 'out/masks'):
            assert (
                np.asarray(Image.open(f'{directory}/{path.stem}.png')) == expected
            ).mean() > 0.999


@pytest.fixture
def reuse_traced_graph(onnx_export, monkeypatch):
    """Skip the tracing, which is slow, in further exports of ``onnx_export``'s model."""
    graph = onnx.load(onnx_export[1])
    graph.ClearField('metadata_props')
    program = SimpleNamespace(model=onnx_ir.from_proto(graph), model_proto=graph)
    monkeypatch.setattr(torch.onnx, 'export', lambda *_, **__: program)


def test_runner_writes_masks_in_stored_orientation(
    trained, onnx_export, reuse_traced_graph, monkeypatch
):
    encoding = MaskEncoding('grey', (0, 1, 2, 3), is_unrotated=True)
    monkeypatch.setattr(Predictor, 'get_mask_encoding', lambda *_: encoding)
    assert run('export', onnx_export[0], trained[1], '--out', 'model.onnx') == 0
    for orientation in range(1, 9):
        image = Image.fromarray(SCENE[:, :77, ::-1])
        image.getexif()[274] = orientation
        image.save(path := f'{orientation}.jpg', exif=image.getexif())
        monkeypatch.setattr(sys, 'argv', ['', 'model.onnx', path])
        assert onnx_runner.main() == 0
        mask = Image.open(f'masks/{orientation}.png')
        mask.getexif()[274] = orientation
        expected = onnx_runner.Model('model.onnx').segment(path)
        assert len(np.unique(expected)) > 1
        np.testing.assert_array_equal(ImageOps.exif_transpose(mask), expected)


def test_half_stores_weights_in_fp16(trained, onnx_export, reuse_traced_graph, capsys):
    config, model = onnx_export
    assert run('export', config, trained[1], '--half', '--out', 'half.onnx') == 0
    assert 'of 2 test images' in capsys.readouterr().out
    half_size, full_size = (
        sum(len(t.raw_data) for t in onnx.load(path).graph.initializer if np.prod(t.dims) >= 256)
        for path in ('half.onnx', model)
    )
    assert 2 * half_size == full_size > 200_000
    assert (Predictor('half.onnx').segment(SCENE) == Predictor(model).segment(SCENE)).mean() > 0.995
    assert run('export', *trained, '--half', '--out', 'half.safetensors') == 1
    assert '--half applies to .onnx files' in capsys.readouterr().err


def test_agreement_check_decodes_files(trained, onnx_export, reuse_traced_graph, monkeypatch):
    read_image, options = onnx_runner.read_image, dict(config=onnx_export[0])
    tifffile.imwrite('a.tif', SCENE[..., 0], photometric='miniswhite')
    options['list_test_images'] = lambda _: [Path('a.tif')]
    (result,) = export_api.export_model(trained[1], [Path('a.onnx')], **options)
    assert result.test_image_count == 0 and 'a.tif: the runner cannot read' in result.rejections[0]
    tifffile.imwrite('a.tif', SCENE)
    monkeypatch.setattr(onnx_runner, 'read_image', lambda path: read_image(path)[..., ::-1])
    monkeypatch.setattr(onnx_package, 'add_metadata', lambda *_: None)  # The graph has it by now.
    with pytest.raises(UserError, match=r'agrees with predict on .* of a\.tif'):
        export_api.export_model(trained[1], [Path('b.onnx')], **options)
    assert not Path('b.onnx').exists()


def test_runner_gives_nodata_no_class(trained, onnx_export):
    image = SCENE[:45].clip(1)
    image[:9] = 0
    tifffile.imwrite('a.tif', image, extratags=[(42113, 's', 0, '0')])
    actual = onnx_runner.Model(onnx_export[1]).segment('a.tif')
    assert (actual[:9] == 255).all()
    assert (actual == Predictor(onnx_export[0], trained[1]).segment('a.tif')).mean() > 0.999


RGB = SCENE[:20, :30]
PLANES, DEEP = RGB.transpose(2, 0, 1), RGB.astype(np.uint16) * 16
READABLE_TIFFS = [
    (RGB, {}),
    (RGB[..., 0], dict(bigtiff=True, tile=(16, 16))),
    (RGB, dict(photometric='minisblack', planarconfig='contig')),
    (RGB, dict(compression='jpeg')),
    (PLANES, dict(photometric='rgb', planarconfig='separate', compression='lzw')),
    (PLANES.astype(np.uint16), dict(photometric='minisblack', planarconfig='separate')),
    (DEEP, dict(bitspersample=12)),
    (DEEP, dict(byteorder='>', extratags=[(42113, 's', 0, str(DEEP[0, 0, 0]))])),
    (np.where(RGB.mean() < RGB, -9999, RGB / 7), dict(extratags=[(42113, 's', 0, '-9999')])),
    (np.where(RGB.mean() < RGB, np.nan, RGB).astype(np.float32), {}),
    (np.dstack([DEEP, DEEP[..., :2]]), dict(photometric='minisblack', planarconfig='contig')),
]


@pytest.mark.parametrize('values, options', READABLE_TIFFS)
def test_runner_reads_tiff_as_predict_does(values, options):
    tifffile.imwrite('a.tif', values, **options)
    count = 5 if values.shape[-1] == 5 else 3
    bands = Bands(count, (-3,) * count, (4000,) * count, values.dtype.name)
    limits = {'missing': -3.0, 'least': -4006.0, 'most': 8003.0}
    runner = object.__new__(onnx_runner.Model)
    runner.settings = {'padding': [0] * count, 'limits': limits, 'dtype': bands.dtype}
    (actual, is_nodata), expected = runner._load_image('a.tif'), read_image('a.tif', bands)
    scaled = (actual[..., :: -1 if count == 3 else 1] + 3) * (255 / 4003)
    np.testing.assert_allclose(scaled, expected, atol=1e-3)
    assert (is_nodata == (False if expected.is_nodata is None else expected.is_nodata)).all()


@pytest.mark.parametrize(
    'values, options, cause',
    [
        (RGB[..., 0], dict(colormap=np.zeros((3, 256), np.uint16)), 'a palette'),
        (np.dstack([RGB, RGB[..., 0]]), dict(photometric='separated'), 'another color space'),
        (np.dstack([RGB, RGB[..., 0]]), dict(extrasamples=['unassalpha']), 'an alpha band'),
        (RGB, dict(extratags=[(274, 'H', 1, 3)]), 'an orientation'),
        (RGB[..., 0] // 16, dict(bitspersample=4), 'fewer than 8 bits'),
        (np.stack([RGB, RGB]), {}, 'several images'),
    ],
)
def test_runner_rejects_other_tiffs(values, options, cause):
    tifffile.imwrite('a.tif', values, **options)
    with pytest.raises(ValueError, match=cause):
        onnx_runner.read_image('a.tif')


@pytest.mark.parametrize('suffix', ['png', 'jpg', 'webp', 'gif', 'bmp', 'ppm'])
def test_runner_reads_other_formats_as_predict_does(suffix):
    modes = {'png': 'RGB RGBA L LA P 1', 'jpg': 'RGB L CMYK', 'webp': 'RGB RGBA', 'ppm': 'RGB L'}
    for mode, orientation in product(modes.get(suffix, 'RGB P L').split(), (1, 6)):
        image = Image.fromarray(RGB).convert(mode)
        image.getexif()[274] = orientation
        image.save(path := f'a.{suffix}', exif=image.getexif())
        expected = read_image(path, Bands())[..., ::-1]
        actual = np.broadcast_to(onnx_runner.read_image(path), expected.shape)
        np.testing.assert_array_equal(actual, expected, f'{mode} {orientation}')


def test_onnx_metrics_match_checkpoint(trained, onnx_export, scenes):
    config, model = onnx_export
    expected = pytest.approx(evaluate_metrics(config, trained[1]), abs=0.02)
    assert evaluate_metrics(model, '--data-root', scenes, '--report') == expected
    assert evaluate_metrics(config, model, '--data-root', scenes) == expected
    assert Predictor(model).classes == ['ground', 'disc', 'box', 'rod']


def test_invalid_onnx_file_is_reported(onnx_export, capsys):
    graph = onnx.load(onnx_export[1])
    graph.ClearField('metadata_props')
    onnx.save(graph, 'bare.onnx')
    Path('cut.onnx').write_bytes(onnx_export[1].read_bytes()[:999])
    for name, cause in (('bare.onnx', 'export its checkpoint again'), ('cut.onnx', 'not a usable')):
        assert run('test', name) == 1
        assert re.search(f'{name}: .*{cause}', capsys.readouterr().err)


@pytest.mark.parametrize('size', [(97, 128), (128, 45), (300, 301)])
@pytest.mark.parametrize(
    'steps',
    [
        [dict(type='Rescale', factor=0.66)],
        [dict(type='Resize', scale=(40, 70))],
        [dict(type='Resize', scale=(200, 70), keep_ratio=True)],
        [
            dict(type='ResizeEdge', scale=64, backend='pillow', interpolation='bicubic'),
            dict(type='CenterCrop', crop_size=(55, 48)),
        ],
    ],
)
def test_runner_resizing_matches_pipeline(steps, size):
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        pipeline = Compose(steps)
    runner, image = object.__new__(onnx_runner.Model), cv2.resize(SCENE, size)
    runner.settings = {'resizing': list(map(describe_resize_step, pipeline.transforms))}
    np.testing.assert_array_equal(runner._preprocess(image), pipeline({'img': image})['img'])


def test_bgr_classifier_graph_takes_rgb():
    backbone = dict(arch=ARCH_OVERRIDE, out_indices=0)
    small_model = f'model = dict(backbone={backbone}, head=dict(in_channels=24))'
    bgr = 'data_preprocessor = dict(to_rgb=False)'
    predictor = export_classifier(
        write_child_config(Path.cwd(), 'spformer/imagenet_t16_conv.py', small_model, bgr)
    )
    logits = torch.from_numpy(run_onnx('model.onnx', SCENE[:45]))
    np.testing.assert_allclose(logits.softmax(0), predictor.classify(SCENE[:45]), rtol=1e-3)


def test_spnet_graph_accepts_any_label_map():
    predictor = export_classifier(
        write_tiny_spnet(Path.cwd(), 'model = dict(head=dict(num_classes=3))')
    )
    for count in (1, 4, 36):
        predictor.pipeline.transforms[0].options['n'] = count
        labels = watershed(SCENE[:45, :, ::-1], count)[None].astype(np.int64) * 3 + 5
        logits = torch.from_numpy(run_onnx('model.onnx', SCENE[:45], superpixels=labels))
        np.testing.assert_allclose(logits.softmax(0), predictor.classify(SCENE[:45]), rtol=1e-3)


def test_inaccurate_graph_is_not_written(monkeypatch, capsys):
    config = write_child_config(
        Path.cwd(), 'baselines/imagenet_deit_t16.py', 'model = dict(backbone=dict(out_indices=0))'
    )
    forward = OnnxExportWrapper.forward
    monkeypatch.setattr(OnnxExportWrapper, 'forward', lambda self, image: forward(self, image) + 1)
    with pytest.raises(AssertionError):
        export_classifier(config)
    assert (
        'differs from PyTorch by 1.0e+00' in capsys.readouterr().err
        and not Path('model.onnx').exists()
    )


def test_safetensors_keeps_classes_and_metrics(trained, scenes):
    config, checkpoint = trained
    assert run('export', *trained, '--out', 'weights.safetensors') == 0
    assert Path('weights.safetensors').stat().st_size < checkpoint.stat().st_size / 2
    assert str(scenes).encode() not in Path('weights.safetensors').read_bytes()
    assert evaluate_metrics(
        config, 'weights.safetensors', '--data-root', scenes
    ) == evaluate_metrics(*trained)
    assert Predictor(config, 'weights.safetensors').classes == ['ground', 'disc', 'box', 'rod']
    assert (
        run(
            'train', config, '--data-root', scenes, '--cfg-options', 'load_from=weights.safetensors'
        )
        == 0
    )
