"""The built wheel, used from another directory, with no checkout on the path."""

import shutil
import site
import subprocess
import sys
from pathlib import Path

import cv2

from .support import ARCH_OVERRIDE, ROOT

USER_CONFIG = f"""
_base_ = 'spformer_mm::spformer/custom_t16.py'

model = dict(backbone=dict(arch={ARCH_OVERRIDE}, pixel_dims=8, init_cfg=None))
train_dataloader = dict(dataset=dict(pipeline=_base_.train_pipeline))
train_cfg = dict(max_iters=2)
"""


def run_command(*command):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def install_wheel():
    """Install the wheel in a new environment that takes its dependencies from this one."""
    for name in ('spformer_mm', 'configs'):
        shutil.copytree(ROOT / name, Path('source', name), symlinks=True)
    for name in ('pyproject.toml', 'README.md', 'LICENSE', 'model-index.yml'):
        shutil.copy(ROOT / name, 'source')
    pip = (sys.executable, '-m', 'pip')
    run_command(*pip, 'wheel', '--no-deps', '--no-build-isolation', './source')
    shutil.rmtree('source')
    run_command(sys.executable, '-m', 'venv', '--without-pip', 'env')
    run_command(*pip, '--python', 'env/bin/python', 'install', '--no-deps', *Path().glob('*.whl'))
    (packages,) = Path('env').resolve().glob('lib/*/site-packages')
    (packages / 'dependencies.pth').write_text('\n'.join(site.getsitepackages()))
    # mmengine imports distutils, which setuptools provides through this file.
    shutil.copy(Path(site.getsitepackages()[0], 'distutils-precedence.pth'), packages)
    return packages / 'spformer_mm'


def list_files(directory):
    paths = (path for path in directory.rglob('*') if path.suffix in ('.py', '.jinja'))
    return {path.relative_to(directory) for path in paths}


def test_wheel_trains_reports_exports_and_predicts(scenes, monkeypatch):
    monkeypatch.delenv('PYTHONPATH', raising=False)
    package = install_wheel()
    configs = {
        parent / path
        for path in list_files(ROOT / 'configs')
        for parent in ('configs', '.mim/configs')
    }
    assert list_files(package) == list_files(ROOT / 'spformer_mm') | configs

    Path('user.py').write_text(USER_CONFIG)
    command, checkpoint = 'env/bin/spformer-mm', 'work_dirs/user/iter_2.pth'
    run_command(command, 'train', 'user.py', '--data-root', scenes)
    run_command(command, 'test', checkpoint, '--report', 'report')
    assert '<table' in Path('report/report.html').read_text()
    run_command(command, 'export', 'user.py', checkpoint, '--out', 'user.safetensors')
    run_command(command, 'predict', 'user.py', 'user.safetensors', scenes / 'images/val')
    masks = [cv2.imread(str(path), 0).shape for path in Path('predictions/masks').glob('*.png')]
    assert masks == [(48, 48)] * 3
