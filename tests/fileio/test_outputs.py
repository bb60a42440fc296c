"""The output manifest's stored format, and the removal of stale outputs."""

import hashlib
import json

import pytest

from spformer_mm.errors import UserError
from spformer_mm.fileio.outputs import MANIFEST_NAME, Outputs, read_manifest


def test_manifest_line_format(tmp_path):
    Outputs(tmp_path, origin=('predict', 'a')).write(tmp_path / 'masks' / 'é.png', b'mask')
    digest = hashlib.sha256(b'mask').hexdigest()
    expected = f'\n["masks/\\u00e9.png", "{digest}", "predict", "a"]'
    assert (tmp_path / MANIFEST_NAME).read_bytes() == expected.encode()


def test_read_manifest_skips_invalid_entries(tmp_path):
    lines = [json.dumps([name, 'digest', 'predict', 'a']) for name in ('/a', '../b', 'c')]
    (tmp_path / MANIFEST_NAME).write_text('\n'.join([*lines, '["d", "dig']), encoding='utf-8')
    assert read_manifest(tmp_path) == {tmp_path / 'c': {'digest': ['predict', 'a']}}


def test_removes_only_unmodified_outputs_of_other_models(tmp_path):
    for name, origin in {
        'stale': ('predict', 'old'),
        'modified': ('predict', 'old'),
        'input': ('predict', 'old'),
        'other_command': ('cam', 'old'),
        'same_model': ('predict', 'new'),
    }.items():
        Outputs(tmp_path, overwrite=True, origin=origin).write(tmp_path / name, b'output')
    with pytest.raises(UserError, match="another model's results"):
        Outputs(tmp_path, origin=('predict', 'new'))

    outputs = Outputs(tmp_path, [], [tmp_path / 'input'], True, ('predict', 'new'))
    (tmp_path / 'modified').write_bytes(b'edited during the run')
    outputs.remove_stale_outputs()
    remaining = {path.name for path in tmp_path.iterdir()}
    assert remaining == {MANIFEST_NAME, 'modified', 'input', 'other_command', 'same_model'}
