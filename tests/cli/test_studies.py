"""superpixels, evaluate-superpixels, robustness and flops."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from scipy.io import savemat
from skimage.measure import label
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from spformer_mm.analysis.perturbations import NO_LABEL, occlude, rotate
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import load_config
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.evaluation.label_pooling import (
    pool_labels_by_associations,
    pool_labels_by_label_map,
)
from spformer_mm.fileio.encoding import write_image
from spformer_mm.models.segmentation.inspection import Association
from spformer_mm.ops import Axis
from spformer_mm.superpixels import GENERATORS

from ..support import evaluate_metrics, run, write_tiny_segmentor, write_tiny_spnet

IMAGE, MASK = draw_scene(np.random.default_rng(2))


def read_table(capsys):
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    return {name: [float(v) for v in rest] for name, *rest in lines[1:] if rest[0][0].isdigit()}


def test_superpixels_per_stage_and_head(trained):
    write_image(Path('a.png'), IMAGE[:100, :101])
    flags = ('--tokens', 49, 16, '--save-labels', '--connected', '--compare', 'slic')
    assert run('superpixels', *trained, 'a.png', *flags) == 0
    for tokens in (49, 16):
        maps = {
            p.stem: cv2.imread(str(p), -1) for p in Path(f'superpixels/a/{tokens}_labels').iterdir()
        }
        assert set(maps) == {
            'decoder',
            'slic',
            *(f'stage{s}_head{h}' for s in (0, 1) for h in (0, 1)),
        }
        for labels in maps.values():
            assert labels.shape == (100, 101)
            assert label(labels, background=-1, connectivity=1).max() == labels.max() + 1
        assert maps['decoder'].max() + 1 == pytest.approx(tokens, rel=0.3)
        assert cv2.imread(f'superpixels/a/{tokens}.png').shape[1] > 6 * 256


def test_validation_logs_superpixels_to_tensorboard(scenes):
    config = write_tiny_segmentor(
        Path.cwd(),
        "custom_hooks = [dict(type='SuperpixelVisualizationHook', count=2)]",
        "visualizer = dict(vis_backends=[dict(type='TensorboardVisBackend')])",
    )
    assert run('train', config, '--data-root', scenes, '--work-dir', 'run') == 0
    (events,) = Path('run').rglob('events.*')
    assert EventAccumulator(str(events)).Reload().Tags()['images'] == [
        'superpixels_0',
        'superpixels_1',
    ]


def test_label_pooling_matches_known_results():
    target = np.array([[0, 0, 1, 2, 2, NO_LABEL, NO_LABEL, NO_LABEL]])
    assert pool_labels_by_label_map(np.arange(8)[None] // 4, target, 3).tolist() == [
        [0] * 4 + [2] * 4
    ]

    # The edge lies inside the first of two cells. Only an association that follows it finds it.
    target = (np.arange(29) >= 12)[None].repeat(13, 0).astype(int)
    identity = torch.zeros(1, 9, 4, 8)
    identity[:, 4] = 1
    edge_aligned = identity.clone()
    edge_aligned[:, 4, :, 3], edge_aligned[:, 5, :, 3] = 0, 1
    for weights, edge in ((edge_aligned, 12), (identity, 16)):
        head = Association(weights, 4, Axis(13, 0.25), Axis(29, 0.25))
        assert (pool_labels_by_associations([head, head], target, 2).argmax(1) == edge).all()


def test_evaluate_superpixels_on_other_datasets(trained, capsys):
    aligned = np.kron(np.arange(4).reshape(2, 2), np.ones((32, 32))).astype(np.uint8)
    write_image(Path('voc/JPEGImages/a.jpg'), IMAGE[:64, :64])
    write_image(Path('voc/SegmentationClass/a.png'), aligned)
    Path('voc/ImageSets/Segmentation').mkdir(parents=True)
    Path('voc/ImageSets/Segmentation/val.txt').write_text('a\n')
    assert (
        run(
            'evaluate-superpixels',
            *trained,
            '--dataset',
            'datasets/pascal_voc',
            '--data-root',
            'voc',
        )
        == 0
    )
    rows = read_table(capsys)
    assert list(rows) == ['patches', 'SLIC', 'stage0', 'stage1', 'decoder']
    assert rows['patches'] == [16, 100, 100] and rows['SLIC'][1] < 100

    write_image(Path('bsds/images/val/a.jpg'), IMAGE[:64, :64])
    Path('bsds/groundTruth/val').mkdir(parents=True)
    savemat('bsds/groundTruth/val/a.mat', {'groundTruth': np.array([[{'Segmentation': aligned}]])})
    assert run('evaluate-superpixels', *trained, '--bsds', 'bsds') == 0
    assert read_table(capsys)['patches'] == [16, 100, 100]


def test_perturbations():
    image, mask = rotate(IMAGE, MASK, 90, 0)
    assert np.array_equal(image, np.rot90(IMAGE)) and np.array_equal(mask, np.rot90(MASK))
    assert rotate(IMAGE, MASK, 45, 0)[1][0, 0] == NO_LABEL
    white = np.full((28, 56, 3), 255, np.uint8)
    assert (occlude(white, None, 0.25, 1)[0] != 255).mean() == 0.25


def test_robustness_of_several_checkpoints(trained):
    config, checkpoint = trained
    shutil.copy(checkpoint, r'$\copy$.pth')
    assert (
        run('robustness', config, checkpoint, r'$\copy$.pth', '--rotation', 0, 45, '--occlusion', 1)
        == 0
    )
    first, second = json.loads(Path('robustness/robustness.json').read_text()).values()
    assert first == second and first['occlusion 1'] < first['rotation 0'] != first['rotation 45']
    assert first['rotation 0'] == pytest.approx(evaluate_metrics(*trained)['mIoU'], abs=0.01)
    assert cv2.imread('robustness/robustness.png') is not None


def test_robustness_of_classifier():
    for name in ('train/a/1', 'train/b/1', 'val/a/1', 'val/b/1', 'val/b/2', 'val/b/3'):
        write_image(Path(f'data/{name}.png'), IMAGE)
    config = write_tiny_spnet(Path.cwd(), 'model = dict(head=dict(num_classes=2))')
    weights = build_model(load_config(config)).state_dict()
    torch.save({**weights, 'head.fc.bias': torch.tensor([0, 99.0])}, 'b.pth')  # Predicts b.
    assert run('robustness', config, 'b.pth', '--data-root', 'data', '--occlusion') == 0
    assert set(json.loads(Path('robustness/robustness.json').read_text())['b.pth'].values()) == {75}


@pytest.mark.parametrize(
    'name, lines',
    [
        ('baselines/imagenet_deit_t16', ['224x224', '5.72M', '1.25', '1.25']),  # timm's figures
        ('spnet/mnist_7_grid_mean', ['28x28', '0.14M']),
    ],
)
def test_flops(name, lines, capsys):
    assert run('flops', name) == 0
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()][
        : len(lines)
    ] == lines


@pytest.mark.parametrize('method', ['slic', 'watershed'])
def test_classical_superpixels_import_no_torch(method, scenes):
    image = scenes / 'images/val/0000.png'
    script = (
        'import sys; from spformer_mm.cli import main; sys.exit(main() or "torch" in sys.modules)'
    )
    arguments = ['superpixels', image, '--method', method, '--tokens', '9', '--save-labels']
    subprocess.run([sys.executable, '-c', script, *arguments], check=True)
    actual = cv2.imread(f'superpixels/0000/9_labels/{method}.png', cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(actual, GENERATORS[method](cv2.imread(str(image))[..., ::-1], 9))
