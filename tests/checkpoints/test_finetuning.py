"""``load_from`` matches classifier rows by class name."""

import random
import shutil
from pathlib import Path

import pytest
import torch

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.engine.finetuning import load_finetuning_weights
from spformer_mm.indexing.annotations import build_unnamed_labels

from ..support import ARCH, build_from_config, randomize_parameters, run

IMAGES = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def build_segmentor(num_classes, **head_options):
    head = dict(type='SuperpixelHead', in_channels=(8, 24), pixel_logits=True, num_convs=0)
    auxiliary_head = dict(type='LinearPatchHead', in_channels=24, num_classes=num_classes)
    config = dict(
        type='FastEncoderDecoder',
        backbone=dict(type='SPFormer', arch=ARCH, out_pixels=True),
        decode_head=dict(head, num_classes=num_classes, **head_options),
        auxiliary_head=[auxiliary_head],
    )
    return randomize_parameters(build_from_config(config)).eval()


def build_segmenter(num_classes):
    head = dict(
        type='SegmenterMaskTransformerHead', in_channels=24, channels=8, embed_dims=8,
        num_layers=1, num_heads=2, num_classes=num_classes,
    )  # fmt: skip
    backbone = dict(type='PlainViT', arch=ARCH)
    config = dict(type='FastEncoderDecoder', backbone=backbone, decode_head=head)
    return randomize_parameters(build_from_config(config)).eval()


def build_classifier(num_classes):
    config = dict(
        type='ImageClassifier',
        backbone=dict(type='PlainViT', arch=ARCH, prefix_tokens=1, out_type='cls_token'),
        head=dict(type='LinearClsHead', in_channels=24, num_classes=num_classes),
    )
    return randomize_parameters(build_from_config(config, 'mmpretrain')).eval()


def transfer_weights(trained, stored_names, model, names):
    meta = {'dataset_meta': {'classes': stored_names}}
    checkpoint = {'state_dict': trained.state_dict(), 'meta': meta}
    return load_finetuning_weights(model, checkpoint, 'trained.pth', names)


@pytest.mark.parametrize('build', [build_segmentor, build_classifier])
@pytest.mark.parametrize('seed', range(3))
def test_matched_classes_keep_their_logits(build, seed):
    generator = random.Random(seed)
    stored_names, names = generator.sample('abcdef', 4), generator.sample('abcdef', 3 + seed)
    trained, model = build(4), build(len(names))
    initial = {key: value.clone() for key, value in model.state_dict().items()}
    match = transfer_weights(trained, stored_names, model, names)
    assert match.matched == [name for name in names if name in stored_names]
    assert match.initialized == [name for name in names if name not in stored_names]
    assert match.dropped == [name for name in stored_names if name not in names]
    rows, stored_rows = ([*map(order.index, match.matched)] for order in (names, stored_names))
    torch.testing.assert_close(model(IMAGES)[:, rows], trained(IMAGES)[:, stored_rows])
    key = 'head.fc.weight' if build is build_classifier else 'auxiliary_head.0.conv_seg.weight'
    new_rows, actual = [*map(names.index, match.initialized)], model.state_dict()[key]
    assert torch.equal(actual[rows], trained.state_dict()[key][stored_rows])
    assert torch.equal(actual[new_rows], initial[key][new_rows])


def test_segmenter_and_repeated_names_are_matched():
    trained, model = build_segmenter(3), build_segmenter(3)
    assert transfer_weights(trained, 'aab', model, 'baa').is_complete
    torch.testing.assert_close(model(IMAGES), trained(IMAGES)[:, [2, 0, 1]])


@pytest.mark.parametrize('stored_channels, channels', [(1, 1), (1, 2), (2, 1)])
def test_binary_head_with_swapped_classes_negates_log_odds(stored_channels, channels):
    def compute_log_odds(model):
        logits = model(IMAGES)
        return logits if logits.shape[1] == 1 else logits.diff(dim=1)

    trained, model = (
        build_segmentor(2, out_channels=count, threshold=0.5)
        for count in (stored_channels, channels)
    )
    transfer_weights(trained, 'ab', model, 'ba')
    torch.testing.assert_close(compute_log_odds(model), -compute_log_odds(trained))


@pytest.mark.parametrize('stored_names', [(), build_unnamed_labels(3).classes])
def test_checkpoint_without_names_loads_by_position(stored_names):
    trained, model, wider = build_classifier(3), build_classifier(3), build_classifier(4)
    assert 'by position (2)' in transfer_weights(trained, stored_names, model, 'abc').describe()
    assert torch.equal(model(IMAGES), trained(IMAGES))
    initial = wider.head.fc.weight.clone()
    assert 'reinitialized (2)' in transfer_weights(trained, stored_names, wider, 'abcd').describe()
    assert torch.equal(wider.head.fc.weight, initial)


def test_load_from_follows_swapped_class_order(trained, scenes, capsys):
    config, checkpoint = trained
    old = read_checkpoint(checkpoint)
    names = old['meta']['dataset_meta']['classes']
    shutil.copytree(scenes, 'data')
    Path('data/classes.txt').write_text('\n'.join([names[1], names[0], names[2], 'new']))
    options = (f'load_from={checkpoint}', 'optim_wrapper.optimizer.lr=0.0', 'train_cfg.max_iters=1')
    flags = ('--data-root', 'data', '--work-dir', 'run', '--no-validate', '--cfg-options', *options)
    assert run('train', config, *flags) == 0
    log = capsys.readouterr().out
    assert "initialized (1): 'new'" in log and f'dropped (1): {names[3]!r}' in log
    key = 'decode_head.conv_seg.weight'
    actual = read_checkpoint('run/iter_1.pth')['state_dict'][key]
    assert torch.equal(actual[:3], old['state_dict'][key][[1, 0, 2]])
