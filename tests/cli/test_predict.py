import csv
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from mmengine.registry import DefaultScope
from mmpretrain import ImageClassificationInferencer
from mmseg.apis import MMSegInferencer, inference_model, init_model
from PIL import Image

from spformer_mm.apis import predictor as predictor_module
from spformer_mm.apis.prediction import predict_files
from spformer_mm.apis.predictor import Predictor
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError
from spformer_mm.fileio.encoding import write_image
from spformer_mm.indexing.bands import Bands

from ..support import (
    evaluate_metrics,
    read_mask_values,
    run,
    write_child_config,
    write_tiny_segmentor,
    write_tiny_spnet,
)

SCENE = draw_scene(np.random.default_rng(5))[0]


def list_files(directory):
    return sorted(
        str(p.relative_to(directory)) for p in Path(directory).rglob('[!.]*') if p.is_file()
    )


def test_all_interfaces_return_same_mask(trained):
    config, checkpoint = trained
    write_image(Path('a.png'), SCENE[:117, :90])
    assert run('predict', config, checkpoint, 'a.png', '--out', 'out') == 0
    mask, predictor = np.asarray(Image.open('out/masks/a.png')), Predictor(checkpoint)
    assert len(np.unique(mask)) > 1
    colorized = Image.open('out/masks/a.png').convert('RGB')
    np.testing.assert_array_equal(colorized, np.array(predictor.palette)[mask])
    legend = np.asarray(Image.open('out/overlays/a.jpg'), int)[117:].reshape(-1, 1, 3)
    color_errors = np.abs(legend - predictor.palette).max(2).min(0)
    assert (color_errors[np.unique(mask)] < 25).all()

    rotated = Image.open('a.png').transpose(Image.Transpose.ROTATE_90)
    rotated.getexif()[274] = 6
    image_types = [Path('a.png'), SCENE[:117, :90], Image.open('a.png').convert('RGBA'), rotated]
    np.testing.assert_array_equal(predictor.segment(image_types), [mask] * 4)
    with pytest.raises(UserError, match='got dict'):
        predictor.segment({})

    dumped_config = str(checkpoint.parent / 'tiny.py')  # written by training, with the class count
    with DefaultScope.overwrite_default_scope('mmseg'):
        result = inference_model(init_model(dumped_config, str(checkpoint), 'cpu'), 'a.png')
        inferred = MMSegInferencer(dumped_config, str(checkpoint), device='cpu')('a.png')
    np.testing.assert_array_equal(result.pred_sem_seg.data[0], mask)
    np.testing.assert_array_equal(result.seg_logits.data.argmax(0), mask)
    np.testing.assert_array_equal(inferred['predictions'], mask)
    expected = result.seg_logits.data.softmax(0)
    np.testing.assert_allclose(predictor.probabilities('a.png'), expected, atol=1e-5)


def test_confidence_maps_and_ranking(trained, capsys):
    images = {'flat': np.full((40, 40, 3), 90, np.uint8), 'a': SCENE[:60, :50], 'b': SCENE[50:]}
    for name, image in images.items():
        write_image(Path(f'in/{name}.png'), image)
    assert run('predict', trained[1], 'in', '--confidence') == 0
    confidences = {
        name: Predictor(trained[1]).probabilities(im).max(0) for name, im in images.items()
    }
    for name, expected in confidences.items():
        actual = cv2.imread(f'predictions/confidence/{name}.png', cv2.IMREAD_UNCHANGED) / 255
        np.testing.assert_allclose(actual, expected, atol=0.0021)
    order = [
        f'in/{name}.png' for name in sorted(confidences, key=lambda name: confidences[name].mean())
    ]
    assert list(json.loads(Path('predictions/least_certain.json').read_text())) == order
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[-4:-1]] == order


def test_predict_files_returns_summary(trained):
    write_image(Path('in/a.png'), SCENE[:40, :50])
    Path('in/broken.png').write_bytes(b'junk')
    predictor = Predictor(trained[1])
    summary = predict_files(predictor, [Path('in'), 'absent.png'], 'out', confidence=True)
    assert (summary.image_count, summary.written_count) == (2, 1)
    assert [error.split(':')[0] for error in summary.failures] == ['absent.png', 'in/broken.png']
    expected = predictor.probabilities('in/a.png').max(0).mean()
    assert summary.confidences == {'in/a.png': pytest.approx(expected)}
    filenames = ['confidence/a.png', 'least_certain.json', 'masks/a.png', 'overlays/a.jpg']
    assert list_files('out') == filenames


def test_predicted_masks_load_as_annotations(trained, scenes):
    shutil.copytree(scenes, 'data', ignore=shutil.ignore_patterns('annotations'))
    assert run('predict', trained[1], 'data/images', '--out', 'out') == 0
    shutil.move('out/masks', 'data/annotations')
    assert evaluate_metrics(trained[1], '--data-root', 'data')['aAcc'] == 100


def test_directories_globs_name_collisions_and_corrupt_file(trained, capsys):
    sizes = {
        'in/a.jpg': (1, 1),
        'in/a.png': (17, 33),
        'in/sub/a.png': (2, 90),
        'in/[x] é.v2.PNG': (5, 5),
        'more/b.bmp': (9, 8),
    }
    for name, (height, width) in sizes.items():
        write_image(Path(name), SCENE[:height, :width])
    Path('in/broken.jpg').write_bytes(b'junk')
    for _ in range(2):  # The second run finds the first one's outputs inside its input.
        assert run('predict', *trained, 'in', 'mor?/*.bmp', 'absent.jpg', '--out', 'in/out') == 1
        errors = capsys.readouterr().err
        assert 'broken.jpg: not an image' in errors and 'absent.jpg: not found' in errors
        shapes = {
            name: cv2.imread(f'in/out/masks/{name}', 0).shape for name in list_files('in/out/masks')
        }
        assert shapes == {
            'a.jpg.png': (1, 1),
            'a.png.png': (17, 33),
            'sub/a.png': (2, 90),
            '[x] é.v2.png': (5, 5),
            'b.png': (9, 8),
        }


def test_output_never_overwrites_input(trained, capsys):
    write_image(Path('out/masks/a.png'), SCENE)
    assert run('predict', *trained, 'out/masks/a.png', '--out', 'out') == 1
    assert 'would overwrite' in capsys.readouterr().err
    np.testing.assert_array_equal(Bands().read('out/masks/a.png'), SCENE)


def test_oversized_image_is_rejected(trained, capsys):
    Image.new('1', (20000, 10000)).save('huge.png')
    assert run('predict', *trained, 'huge.png') == 1
    assert 'huge.png: more than 128,000,000 pixels' in capsys.readouterr().err


@pytest.mark.parametrize('size', [(1, 3000), (3000, 2)])
def test_extreme_aspect_ratio_with_resize(trained, size):
    resize = [dict(type='Resize', scale=(512, 128), keep_ratio=True), dict(type='PackSegInputs')]
    predictor = Predictor(*trained, options={'test_dataloader.dataset.pipeline': resize})
    assert predictor.segment(cv2.resize(SCENE, size[::-1])).shape == size


@pytest.mark.parametrize('size', [(301, 133), (90, 233)])
@pytest.mark.parametrize('scale', [1, 0.6, 1.7])
def test_tiled_prediction_matches_test_step(trained, size, scale, monkeypatch):
    options = {
        'model.test_cfg': dict(mode='slide', crop_size=(64, 48), stride=(48, 16)),
        'test_dataloader.dataset.pipeline': [
            dict(type='Rescale', factor=scale),
            dict(type='PackSegInputs'),
        ],
    }
    predictor, image = Predictor(*trained, options=options), cv2.resize(SCENE, size)
    monkeypatch.setattr(predictor_module, '_MAX_TILE_PROBABILITIES', 5000)
    monkeypatch.setattr('spformer_mm.apis.logit_tiles._CPU_BLOCK_LENGTH', 50)
    with torch.no_grad():
        (expected,) = predictor.model.test_step(predictor.prepare(image))
    np.testing.assert_allclose(
        predictor.probabilities(image), expected.seg_logits.data.softmax(0), atol=1e-4
    )
    assert (predictor.segment(image) == expected.pred_sem_seg.data[0].numpy()).mean() > 0.9999


def test_300_classes_end_to_end():
    for split in ('train', 'val'):
        write_image(Path('data/images', split, 'a.png'), SCENE[:20, :24] // len(split))
        mask = np.full((20, 24), 259, np.uint16)
        mask[0, :3] = 255, 65535, 1
        write_image(Path('data/annotations', split, 'a.png'), mask)
    Path('data/classes.txt').write_text('\n'.join(f"it's {{{{ {n} }}}}" for n in range(300)))
    config = write_tiny_segmentor(
        Path.cwd(), 'train_cfg = dict(max_iters=30)\noptim_wrapper = dict(optimizer=dict(lr=0.01))'
    )
    assert run('train', config, '--data-root', 'data', '--work-dir', 'run') == 0
    Path('data/classes.txt').unlink()
    assert evaluate_metrics(config, 'run/iter_30.pth')['aAcc'] == round(100 * 477 / 479, 2)
    assert run('predict', config, 'run/iter_30.pth', 'data/images/val', '--out', 'out') == 0
    assert (cv2.imread('out/masks/a.png', cv2.IMREAD_UNCHANGED) == 259).all()
    assert Predictor(config, 'run/iter_30.pth').classes[7] == "it's {{ 7 }}"


def test_spnet_top_k_end_to_end():
    for index in range(12):
        color = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)][index % 3], np.uint8)
        name = ['blue', 'green', 'red'][index % 3]
        write_image(Path('data/train', name, f'{index}.png'), SCENE[index:50, :40] // 5 + color)
    write_image(Path('data/val/red/2.png'), SCENE[:45, 9:49] // 5 + color)  # Its label stays 2.
    config = write_tiny_spnet(
        Path.cwd(),
        'train_cfg = dict(max_epochs=8)\ntrain_dataloader = dict(batch_size=6)',
        'optim_wrapper = dict(optimizer=dict(lr=0.1))',
    )
    assert run('train', config, '--data-root', 'data', '--work-dir', 'run') == 0
    for flags in ([], ['--tta'], ['--show-dir', 'show']):
        assert evaluate_metrics(config, 'run/epoch_8.pth', *flags) == {'accuracy/top1': 100}
    assert run('predict', config, 'run/epoch_8.pth', 'data/val', '--top-k', 2, '--out', 'out') == 0
    ranked = json.loads(Path('out/predictions.json').read_text())['data/val/red/2.png']
    assert len(ranked) == 2 and ranked[0]['class'] == 'red'
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        (result,) = ImageClassificationInferencer('run/tiny.py', 'run/epoch_8.pth')(
            'data/val/red/2.png'
        )
    assert result['pred_class'] == 'red' and result['pred_score'] == pytest.approx(
        ranked[0]['score']
    )


@pytest.mark.parametrize('pattern', ['photos', 'photos/**/*.*', 'photos/*'])
def test_earlier_outputs_are_not_inputs(trained, pattern):
    write_image(Path('photos/a.png'), SCENE[:20, :20])
    predictor = Predictor(trained[1])
    predict_files(predictor, [pattern], 'photos/run1', formats=['masks', 'labelme'])
    predict_files(predictor, [pattern], 'photos/run2')
    assert list_files('photos/run2') == ['masks/a.png', 'overlays/a.jpg']
    assert predict_files(predictor, ['photos/run1/labelme'], 'explicit').written_count == 1


@pytest.mark.parametrize('flags', [[], ['--tta']])
def test_predict_matches_test(trained, scenes, flags):
    shutil.copytree(scenes, 'data')
    for name, size in {'row': (372, 1), 'column': (1, 700)}.items():
        write_image(Path(f'data/images/val/{name}.png'), cv2.resize(SCENE, size))
        write_image(Path(f'data/annotations/val/{name}.png'), np.zeros(size[::-1], np.uint8))
    steps = "[dict(type='LoadImageFromFile'), dict(type='Rescale', factor=1.5), "
    steps += "dict(type='LoadAnnotations'), dict(type='PackSegInputs')]"
    line = f'test_dataloader = dict(dataset=dict(pipeline={steps}))'
    model = write_child_config(Path.cwd(), trained[0], line), trained[1]
    assert run('test', *model, '--data-root', 'data', '--out', 'tested', *flags) == 0
    assert run('predict', *model, 'data/images/val', *flags) == 0
    assert len(list_files('tested')) == 5
    for name in list_files('tested'):
        actual, expected = (
            read_mask_values(f'{d}/{name}') for d in ('predictions/masks', 'tested')
        )
        np.testing.assert_array_equal(actual, expected)


def test_geotiff_nodata_gets_no_class(trained):
    image = SCENE[:40, :50].clip(1)
    image[:10], image[20, 20, 0] = 0, 0  # One missing band leaves a pixel its class.
    tags = [(33550, 'd', 3, (0.5, 0.5, 0)), (42113, 's', 0, '0')]
    tifffile.imwrite('a.tif', image, extratags=tags)
    assert run('predict', trained[1], 'a.tif', '--confidence', '--format', 'masks', 'objects') == 0
    with tifffile.TiffFile('predictions/masks/a.tif') as file:
        mask, nodata = file.asarray(), file.pages.first.tags[42113].value
    assert nodata == '255' and (mask[:10] == 255).all() and (mask[10:] < 4).all()
    np.testing.assert_array_equal(read_mask_values('predictions/masks/a.png'), mask)
    expected = Predictor(trained[1]).probabilities('a.tif').max(0)[10:].mean()
    actual = json.loads(Path('predictions/least_certain.json').read_text())['a.tif']
    assert actual == pytest.approx(expected)
    rows = csv.DictReader(Path('predictions/objects.csv').read_text('utf-8-sig').splitlines())
    assert sum(int(row['area']) for row in rows) == 30 * 50
