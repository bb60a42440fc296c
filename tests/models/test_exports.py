import subprocess
import sys

from mmengine.registry import MODELS, TASK_UTILS, WEIGHT_INITIALIZERS

from spformer_mm import models


def test_exports_are_the_registered_classes():
    expected = {
        name: cls
        for registry in (MODELS, TASK_UTILS, WEIGHT_INITIALIZERS)
        for name, cls in registry.module_dict.items()
        if cls.__module__.startswith('spformer_mm.models.')
    }
    assert {name: getattr(models, name) for name in models.__all__} == expected


def test_import_in_fresh_process_is_silent_and_registers_all_types():
    script = """
from spformer_mm.models import PlainViT, SPFormer, SPNet, SuperpixelHead
from mmengine.registry import DATASETS, MODELS
assert MODELS.get('SPFormer') is SPFormer and 'FolderDataset' in DATASETS
"""
    result = subprocess.run([sys.executable, '-c', script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, '', '')
