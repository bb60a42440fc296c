"""No command destroys a file that it did not write."""

import errno
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch

from spformer_mm.apis.predictor import Predictor
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.cli import COMMANDS
from spformer_mm.fileio.outputs import MANIFEST_NAME
from spformer_mm.indexing.bands import Bands

from ..support import read_mask_values, run, write_tiny_segmentor

TRAIN = 'train {config} --data-root {scenes} --work-dir out --cfg-options train_cfg.max_iters=1'
# Each way of writing: the command, and a file that it writes.
WRITERS = [
    (TRAIN, 'tiny.py'),
    (TRAIN, 'trained_classes.txt'),
    ('test {model} --out out', '0002.png'),
    ('test {model} --cfg-options test_evaluator.output_dir=out', '0002.png'),
    ('test {model} --show-dir out', '0002.jpg'),
    ('test {model} --report out', 'report.html'),
    ('test {model} --out out/m.json --out-item metrics', 'm.json'),
    ('test {classifier} --out out/p.pkl', 'p.pkl'),
    ('test {classifier} --show-dir out', 'b/0001.jpg'),
    ('predict {model} {scenes}/images/val --out out', 'masks/0002.png'),
    ('predict {model} {scenes}/images/val --out out', 'overlays/0002.jpg'),
    ('predict {model} {scenes}/images/val --confidence --out out', 'confidence/0002.png'),
    (
        'predict {model} {scenes}/images/val --format coco --out out',
        'coco/annotations/instances_default.json',
    ),
    ('predict {model} {scenes}/images/val --format labelme --out out', 'labelme/0002.json'),
    ('predict {model} {scenes}/images/val --format yolo --out out', 'yolo/images/0002.png'),
    ('predict {model} {scenes}/images/val --format objects --out out', 'objects.csv'),
    ('predict {classifier} {scenes}/images/val --confidence --out out', 'least_certain.json'),
    ('superpixels {scenes}/images/val --method slic --tokens 4 --out out', '0002/4.png'),
    ('predict {classifier} {scenes}/images/val --out out', 'predictions.json'),
    (
        'superpixels {model} {scenes}/images/val --tokens 4 --save-labels --out out',
        '0002/4_labels/decoder.png',
    ),
    ('robustness {model} --rotation 0 --occlusion --out out', 'robustness.png'),
    ('cam {classifier} {scenes}/images/val --out out', '0002.jpg'),
    ('check-data {scenes} --sheet out/sheet.png', 'sheet.png'),
    ('export {model} --out out/m.safetensors', 'm.safetensors'),
    (
        'demo --out out --cfg-options train_cfg.max_iters=1 val_dataloader.dataset.indices=1',
        'demo.png',
    ),
]
PRINT_ONLY_COMMANDS = {'flops', 'check-device', 'evaluate-superpixels'}


def read_files(directory='out'):
    return {path: path.read_bytes() for path in Path(directory).rglob('*') if path.is_file()}


def test_every_command_has_a_case():
    # fit has its case in tests/fitting, beside its small ViT.
    assert {line.split()[0] for line, _ in WRITERS} | PRINT_ONLY_COMMANDS | {'fit'} == set(COMMANDS)


@pytest.mark.parametrize('line, name', WRITERS)
def test_user_file_stops_command_before_writing(
    line, name, trained, trained_classifier, scenes, capsys, monkeypatch
):
    resnet = timm.create_model('test_resnet')
    monkeypatch.setattr(timm, 'create_model', lambda *_, **__: resnet)
    paths = dict(config=trained[0], model=trained[1], classifier=trained_classifier, scenes=scenes)
    arguments, user_file = [word.format(**paths) for word in line.split()], Path('out', name)
    user_file.parent.mkdir(parents=True)
    user_file.write_bytes(b'mine')
    assert run(*arguments) == 1
    assert str(user_file) in capsys.readouterr().err and read_files() == {user_file: b'mine'}
    assert run(*arguments, '--overwrite') == 0 and user_file.read_bytes() != b'mine'
    if arguments[0] not in ('train', 'demo'):
        assert run(*arguments) == 0


def test_edited_mask_is_not_overwritten(trained, scenes, capsys):
    arguments = ('predict', trained[1], scenes / 'images/val', '--out', 'out')
    assert run(*arguments) == 0
    cv2.imwrite('out/masks/0001.png', np.ones((48, 48), np.uint8))
    before = read_files()
    assert run(*arguments) == 1
    assert '0001.png' in capsys.readouterr().err and read_files() == before


def test_overwrite_never_replaces_ground_truth(trained, scenes):
    shutil.copytree(scenes, 'd')
    before = read_files('d')
    assert (
        run('test', trained[1], '--data-root', 'd', '--out', 'd/annotations/val', '--overwrite')
        == 1
    )
    assert read_files('d') == before


def test_full_disk_keeps_previous_mask(trained, scenes, monkeypatch, capsys):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, 'No space left on device')

    arguments = ('predict', trained[1], scenes / 'images/val', '--out', 'out')
    assert run(*arguments) == 0
    before = read_files('out/masks')
    with monkeypatch.context() as patch:
        patch.setattr(os, 'fsync', raise_disk_full)
        assert run(*arguments) == 1
    assert '0000.png: cannot be written (No space' in capsys.readouterr().err
    with open(Path('out', MANIFEST_NAME), 'a') as manifest:
        manifest.write('\n["masks/00')
    assert read_files('out/masks') == before and run(*arguments) == 0


def test_results_of_two_models_do_not_mix(trained, scenes, capsys):
    other = read_checkpoint(trained[1])
    other['state_dict']['decode_head.conv_seg.bias'][2] += 100
    torch.save(other, 'other.pth')
    first, second, _ = sorted((scenes / 'images/val').iterdir())
    for image in (first, second):
        assert run('predict', trained[1], image, '--out', 'out') == 0
    before = read_files()
    assert len(read_files('out/masks')) == 2
    assert run('predict', 'other.pth', first, '--out', 'out') == 1
    assert "another model's results" in capsys.readouterr().err and read_files() == before
    Path('out/masks/notes.txt').write_text('mine')
    assert run('predict', 'other.pth', first, '--out', 'out', '--overwrite') == 0
    assert sorted(path.name for path in read_files('out/masks')) == ['0000.png', 'notes.txt']
    assert (read_mask_values('out/masks/0000.png') == 2).all()


def test_failed_image_does_not_stop_others(trained, scenes, monkeypatch, capsys):
    first, segment = Bands().read(scenes / 'images/val/0000.png'), Predictor.segment

    def segment_or_fail(self, images, *arguments):
        images = list(images)
        if any(np.array_equal(image, first) for image in images):
            raise MemoryError
        return segment(self, iter(images), *arguments)

    monkeypatch.setattr(Predictor, 'segment', segment_or_fail)
    assert run('predict', trained[1], scenes / 'images/val', '--out', 'out') == 1
    assert '0000.png: MemoryError' in capsys.readouterr().err and len(read_files('out/masks')) == 2


def test_ade20k_masks_count_from_one(scenes, capsys):
    ade = """
dataset = dict(_delete_=True, type='ADE20KDataset', data_root='ade', img_suffix='.png',
               data_prefix=dict(img_path='images/val', seg_map_path='annotations/val'),
               pipeline=_base_.test_pipeline)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
model = dict(decode_head=dict(num_classes=150))
"""
    shutil.copytree(scenes, 'ade')
    assert run('train', write_tiny_segmentor(Path.cwd(), ade), '--no-validate') == 0
    assert run('test', 'work_dirs/tiny/iter_4.pth', '--out', 'tested') == 0
    assert run('predict', 'work_dirs/tiny/iter_4.pth', 'ade/images/val') == 0
    assert '1 (wall), 2 (building), ..., 150 (flag).' in capsys.readouterr().out
    tested, predicted = (
        read_mask_values(f'{at}/0000.png') for at in ('tested', 'predictions/masks')
    )
    labels = Predictor('work_dirs/tiny/iter_4.pth').segment('ade/images/val/0000.png')
    assert (tested == labels + 1).all() and (predicted == tested).all()
