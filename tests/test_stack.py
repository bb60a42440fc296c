"""Importing the package, and checking the installed OpenMMLab distributions."""

import importlib.metadata
import subprocess
import sys
import tomllib

import pytest

from spformer_mm import stack

from .support import ROOT


def run_program(program):
    result = subprocess.run([sys.executable, '-c', program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_accepted_versions_match_pyproject():
    dependencies = tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['dependencies']
    expected = {line for line in dependencies if line.startswith('onedl')}
    assert {name + bounds for name, bounds in stack.VERSIONS.items()} == expected


@pytest.mark.parametrize(
    'name, version, message',
    [
        ('mmsegmentation', '1.2.2', 'mmsegmentation conflicts .* new environment'),
        ('mmcv-lite', '2.1.0', 'mmcv-lite conflicts .* new environment'),
        ('onedl-mmengine', '0.11.0', 'onedl-mmengine 0.11.0 .* pip install "onedl-mmengine>='),
    ],
)
def test_unsupported_distribution_is_rejected(name, version, message, monkeypatch):
    get_version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, 'version', lambda n: version if n == name else get_version(n)
    )
    with pytest.raises(stack.MissingStackError, match=message):
        stack.require_stack()


@pytest.mark.parametrize('module', ['mmseg.apis', 'spformer_mm.models.vit.backbone'])
def test_registration_waits_for_mmengine(module):
    run_program(f"""
import sys
import spformer_mm, spformer_mm.cli, spformer_mm.superpixels
assert 'torch' not in sys.modules
import spformer_mm.ops
assert 'mmengine' not in sys.modules and 'mmseg' not in sys.modules
import {module}
from mmengine.registry import MODELS
assert 'SPFormer' in MODELS and 'SPNet' in MODELS
assert not any('spformer_mm.' in type(finder).__module__ for finder in sys.meta_path)
""")


def test_registration_error_surfaces_and_is_retried():
    result = run_program("""
import contextlib, sys
import spformer_mm
sys.modules['spformer_mm.models.spnet.backbone'] = None
try:
    with contextlib.suppress(ImportError):
        import mmseg.apis
except RuntimeError as error:
    print(error)
del sys.modules['spformer_mm.models.spnet.backbone']
import mmseg.apis
from mmengine.registry import MODELS
assert 'SPNet' in MODELS
""")
    assert 'spnet.backbone' in result.stdout
    assert 'spformer_mm cannot register its types' in result.stderr
