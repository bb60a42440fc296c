"""The scripts in tools/, and the commands' flags and messages."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from spformer_mm.checkpoints.serialization import read_checkpoint

from ..support import (
    ROOT,
    evaluate_metrics,
    find_free_port,
    has_same_weights,
    run,
    write_tiny_segmentor,
)


def run_tool(name, *arguments, **environment):
    environment = {**os.environ, 'PYTHON': sys.executable, 'PORT': find_free_port(), **environment}
    command = [ROOT / 'tools' / name, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    assert not re.search(r'\wWarning: ', result.stderr), 'a Python warning was printed'
    return result.stdout


# gloo's threads must end before Python exits, because a running one aborts the process.
NO_GLOO_THREADS_AT_EXIT = """
def _check():
    import os, pathlib
    if any('gloo' in path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')):
        os._exit(77)
if 'RANK' in __import__('os').environ:
    __import__('atexit').register(_check)
"""


def test_two_ranks_resume_and_match_one_rank(scenes):
    config = write_tiny_segmentor(
        Path.cwd(),
        NO_GLOO_THREADS_AT_EXIT,
        'default_hooks = dict(checkpoint=dict(interval=7))',
        "train_cfg = dict(max_iters=20)\nlog_level = 'INFO'",
    )
    log = run_tool('dist_train.sh', config, 2, '--data-root', scenes, '--work-dir', 'a run')
    run_tool('dist_train.sh', config, 2, '--work-dir', 'resumed', '--resume', 'a run/iter_7.pth')
    assert has_same_weights('a run/iter_20.pth', 'resumed/iter_20.pth')
    run_tool(
        'dist_test.sh', config, 'a run/iter_20.pth', 2, '--out', 'two.json', '--out-item', 'metrics'
    )
    one_rank = evaluate_metrics(config, 'a run/iter_20.pth')
    assert json.loads(Path('two.json').read_text()) == one_rank
    assert f'mIoU: {one_rank["mIoU"]:.4f}' in log


def test_slurm_train_forwards_arguments():
    Path('srun').write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    Path('srun').chmod(0o755)
    path = f'{Path.cwd()}:{os.environ["PATH"]}'
    arguments = run_tool(
        'slurm_train.sh', 'gpu', 'a job', 'c.py', '--amp', PATH=path, GPUS='16'
    ).splitlines()
    assert {'--job-name=a job', '--ntasks=16', '--gres=gpu:8', '--signal=TERM@60'} <= set(arguments)
    assert arguments[-5:] == [str(ROOT / 'tools/train.py'), '--launcher', 'slurm', 'c.py', '--amp']


def test_evaluation_flags(trained):
    baseline = evaluate_metrics(*trained)['mIoU']
    assert evaluate_metrics(*trained, '--amp')['mIoU'] == pytest.approx(baseline, abs=2)
    assert baseline != evaluate_metrics(*trained, '--tta')['mIoU'] > baseline - 10
    assert run('test', *trained, '--out', 'masks', '--show-dir', 'shown') == 0
    assert [cv2.imread(str(path), 0).shape for path in Path('masks').glob('*.png')] == [
        (48, 48)
    ] * 3
    assert len(list(Path('shown').rglob('*.jpg'))) == 3


def test_help_and_error_without_stack():
    # Without site-packages there is no stack.
    command = [sys.executable, '-S', '-m', 'spformer_mm']
    assert subprocess.run([*command, '--help'], cwd=ROOT, capture_output=True).returncode == 0
    result = subprocess.run([*command, 'demo'], cwd=ROOT, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and line.endswith('run pip install .')


def test_demo_trains_and_writes_sheet(capsys):
    options = ('train_cfg.max_iters=40', 'train_dataloader.batch_size=2', 'log_level=ERROR')
    assert run('demo', '--out', 'demo', '--cfg-options', *options) == 0
    assert float(capsys.readouterr().out.split('Held-out mIoU: ')[1].split()[0]) > 30
    assert cv2.imread('demo/demo.png').shape[1] > 4 * 384


def test_shortcut_flags_and_log_length(train, capsys):
    assert train("log_level = 'INFO'", flags=['--steps', 2, '--batch', 3, '--crop', 48]) == 0
    config = read_checkpoint('run/iter_2.pth')['meta']['resolved_config']
    loader, model = config['train_dataloader'], config['model']
    assert loader['batch_size'] == 3 and loader['dataset']['pipeline'][2]['crop_size'] == (48, 48)
    assert model['backbone']['img_size'] == 48
    assert model['test_cfg'] == dict(mode='slide', crop_size=(48, 48), stride=(42, 42))
    assert len(capsys.readouterr().out.partition('Saving checkpoint')[0].splitlines()) < 10
    assert 'train_dataloader=dict(' in next(Path('run').glob('*/*.log')).read_text()
