"""Band counts other than 3: initialization, training, prediction and export."""

import json
import os
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import tifffile
import timm
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from spformer_mm.apis.data import configure_for_dataset
from spformer_mm.apis.predictor import Predictor
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.from_data import apply_dataset_meta
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.errors import UserError
from spformer_mm.export.onnx_export import OnnxExportWrapper
from spformer_mm.fileio.decoding import decode_raster
from spformer_mm.fileio.encoding import encode_geotiff
from spformer_mm.fileio.georeference import read_georeference
from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.models.spformer.backbone import SPFormer
from spformer_mm.models.vit.backbone import PlainViT
from spformer_mm.models.vit.from_timm import convert_timm_weights

from ..indexing.files import scene, write
from ..support import ARCH, evaluate_metrics, randomize_parameters, run, write_tiny_segmentor

GEO_TAGS = [
    (33550, 'd', 3, (10.0, 10.0, 0.0)),
    (33922, 'd', 6, (0, 0, 0, 500000.5, 4100000.0, 0)),
    (34735, 'H', 12, (1, 1, 0, 2, 1026, 34737, 7, 0, 3072, 0, 1, 32633)),
    (34737, 's', 0, b' UTM 3|'),
]


def draw_five_bands(seed):
    """Only the last two bands distinguish the classes, within a narrow range."""
    image, mask = scene(seed)
    noise = np.random.default_rng(seed).integers(0, 255, (*mask.shape, 3))
    return (np.dstack([noise, image[..., :2]]) + 29000).astype(np.uint16), mask


def write_tiff(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    planes = dict(planarconfig='contig') if image.ndim == 3 else {}
    tifffile.imwrite(path, image, photometric='minisblack', **planes, **options)


@pytest.fixture(scope='module')
def model(tmp_path_factory):
    """A config, and a checkpoint trained with it on a directory that has no splits."""
    directory = tmp_path_factory.mktemp('bands')
    for seed in range(10):
        for kind, array in zip(('images', 'masks'), draw_five_bands(seed), strict=True):
            write_tiff(directory / f'data/{kind}/{seed}.tif', array)
    config = write_tiny_segmentor(
        directory, 'train_cfg = dict(max_iters=60)\noptim_wrapper = dict(optimizer=dict(lr=5e-3))'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('XDG_CACHE_HOME', str(directory / 'cache'))
        flags = ('--data-root', directory / 'data', '--work-dir', directory / 'run')
        assert run('train', config, *flags) == 0
    return config, directory / 'run/iter_60.pth'


@pytest.mark.parametrize('bands', [4, 12])
@pytest.mark.parametrize(
    'kind, options',
    [(PlainViT, {}), (SPFormer, dict(token_start='conv', pixel_dims=48, layer_scale=0.0))],
)
def test_repeated_color_bands_match_pretrained_vit(kind, options, bands):
    vit = timm.create_model(
        'deit_tiny_patch16_224', embed_dim=24, num_heads=2, depth=3, img_size=32
    )
    randomize_parameters(vit, 0.1).eval()
    backbone = kind(arch=ARCH, img_size=32, prefix_tokens=1, in_channels=bands, **options)
    backbone.load_state_dict(convert_timm_weights(vit, backbone))
    colors = torch.rand(2, 3, 32, 32)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    (actual,) = backbone((colors[:, torch.arange(bands) % 3] - mean.mean()) / std.mean())
    expected = vit.forward_features((colors - mean) / std)[:, 1:]
    torch.testing.assert_close(actual.flatten(2).mT, expected)


@pytest.mark.parametrize('dtype', [np.uint8, np.float32])
@pytest.mark.parametrize('bands', [2, 5, 200])
def test_augmentation_is_equal_across_bands(bands, dtype):
    image, mask = scene(0)
    steps = [
        dict(type='RandomScaleCrop', crop_size=(16, 16), ratio_range=(0.5, 2)),
        dict(type='FastRandomFlip', prob=0.5),
        dict(type='FastPhotoMetricDistortion'),
    ]
    with DefaultScope.overwrite_default_scope('mmseg'):
        augment = Compose(steps)
    for seed in range(8):
        np.random.seed(seed)
        stack = image[..., :1].repeat(bands, 2).astype(dtype)
        result = augment({'img': stack, 'gt_seg_map': mask, 'seg_fields': ['gt_seg_map']})['img']
        assert result.dtype == dtype and result.shape[2] == bands and result.std() > 0
        assert np.ptp(result, axis=2).max() <= 2


def test_checkpoint_and_directory_give_same_config(model):
    config, checkpoint = model
    meta = json.loads(json.dumps(read_checkpoint(checkpoint)['meta']['dataset_meta']))
    from_directory = load_config(config)
    from_checkpoint = deepcopy(from_directory)
    set_data_root(from_directory, meta.pop('data_root'))
    configure_for_dataset(from_directory)
    apply_dataset_meta(from_checkpoint, DatasetMeta.from_dict(meta))
    assert from_checkpoint.model == from_directory.model
    assert from_directory.model.backbone.in_channels == 5
    del meta['image_folder']
    assert str(config.parent) not in json.dumps(meta)


def test_held_out_split_survives_moving_the_directory(model):
    config, checkpoint = model
    shutil.copytree(config.parent / 'data', 'moved')
    assert run('test', checkpoint, '--data-root', 'moved', '--out', 'out') == 0
    held_out = [pair.image.stem for pair in index_dataset('moved').samples['val']]
    assert sorted(path.stem for path in Path('out').glob('*.png')) == held_out
    assert evaluate_metrics(config, checkpoint, '--tta')['mIoU'] > 80


def test_geotiff_prediction_keeps_scale_and_georeference(model, capsys):
    image, ground_truth = draw_five_bands(20)
    image[0, 0] = 65535
    write_tiff('in/geo.tif', image, extratags=GEO_TAGS), write_tiff('in/plain.tif', image)
    write_tiff('in/three.tif', image[..., :3])
    assert run('export', model[1], '--out', 'm.safetensors') == 0
    assert run('predict', model[0], 'm.safetensors', 'in', '--out', 'out') == 1
    assert 'three.tif: it has 3 bands, but the model takes 5' in capsys.readouterr().err
    assert sorted(os.listdir('out/masks')) == ['geo.png', 'geo.tif', 'plain.png']
    with tifffile.TiffFile('out/masks/geo.tif') as file:
        mask = file.asarray()
        assert file.geotiff_metadata['ModelTiepoint'][3] == 500000.5
    assert (mask == ground_truth).mean() > 0.9
    np.testing.assert_array_equal(Predictor(model[1]).segment(image), mask)


def test_analysis_commands_accept_five_bands(model):
    write_tiff('a.tif', draw_five_bands(20)[0])
    flags = ('--tokens', 4, '--compare', 'slic', '--connected')
    assert run('superpixels', model[1], 'a.tif', *flags) == 0
    assert run('evaluate-superpixels', model[1]) == 0
    assert run('robustness', model[1], '--rotation', 0, 10, '--occlusion', 0.5) == 0
    (scores,) = json.loads(Path('robustness/robustness.json').read_text()).values()
    assert scores['rotation 0'] == pytest.approx(evaluate_metrics(*model)['mIoU'], abs=0.01)
    assert 40 < scores['occlusion 0.5'] < scores['rotation 0']


def test_exported_graph_takes_raw_values(model):
    predictor, (image, _) = Predictor(model[1]), draw_five_bands(20)
    inputs = torch.from_numpy(np.float32(image)).permute(2, 0, 1)[None]
    logits, _ = OnnxExportWrapper(
        predictor.model, predictor.config, predictor.bands, predictor.in_channels
    ).eval()(inputs)
    assert (logits[0].argmax(0).numpy() == predictor.segment(image)).mean() > 0.99


def test_predict_warns_about_dropped_alpha(trained):
    image, mask = scene(0)
    with pytest.warns(UserWarning, match='a.png: its alpha channel is dropped'):
        Predictor(*trained).read(write('a.png', np.dstack([image, mask])))


def test_spnet_rejects_five_bands():
    for n in range(4):
        write_tiff(f'data/{"ab"[n % 2]}/{n}.tif', draw_five_bands(n)[0])
    config = load_config('spnet/custom')
    set_data_root(config, 'data')
    with pytest.raises(UserError, match='5 bands, but SPNet takes 3'):
        configure_for_dataset(config)


@pytest.mark.parametrize('orientation, order', [*zip(range(1, 9), '<>' * 4, strict=True)])
def test_georeferenced_mask_uses_stored_orientation(orientation, order):
    stored = scene(0)[1]
    write_tiff('a.tif', stored, extratags=[*GEO_TAGS, (274, 'H', 1, orientation)], byteorder=order)
    encoded = encode_geotiff(
        decode_raster('a.tif').values[..., 0], read_georeference(Path('a.tif')), 255
    )
    Path('b.tif').write_bytes(encoded)
    with tifffile.TiffFile('a.tif') as image, tifffile.TiffFile('b.tif') as mask:
        np.testing.assert_array_equal(mask.asarray(), stored)
        assert mask.geotiff_metadata == image.geotiff_metadata
        assert mask.geotiff_metadata['ProjectedCSTypeGeoKey'] == 32633
    assert b' UTM 3|\0' in encoded
