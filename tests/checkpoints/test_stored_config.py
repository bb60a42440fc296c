"""The config that a checkpoint stores builds its model, and never executes code."""

import signal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import CheckpointLoader
from mmengine.runner import checkpoint as model_zoos

import spformer_mm
from spformer_mm.checkpoints.plain_data import (
    from_json,
    parse_dumped_config,
    to_json,
    to_plain_data,
)
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.allowlist import TRAINING_KEYS, check_buildable, select_portable_keys
from spformer_mm.config.loading import load_config
from spformer_mm.errors import UserError

from ..support import CONFIGS, evaluate_metrics, run
from .test_checkpoints import Payload


def test_checkpoint_and_export_need_no_config(trained, scenes):
    config, checkpoint = trained
    assert run('export', checkpoint, '--out', 'm.safetensors') == 0
    assert str(scenes.parent).encode() not in Path('m.safetensors').read_bytes()
    image, expected = scenes / 'images/val/0000.png', evaluate_metrics(config, checkpoint)
    mask = spformer_mm.Predictor(config, checkpoint).segment(image)
    for model in (checkpoint, 'm.safetensors'):
        assert (spformer_mm.Predictor(model).segment(image) == mask).all()
        assert evaluate_metrics('--tta', model, '--data-root', scenes) != expected
        assert evaluate_metrics(model, '--data-root', scenes) == expected
    assert run('predict', 'm.safetensors', '--out', 'out', image, image.with_name('0001.png')) == 0
    assert len(list(Path('out/masks').iterdir())) == 2


@pytest.mark.parametrize(
    'override',
    [
        'model.data_preprocessor.mean=0,0,0',
        'model.data_preprocessor.bgr_to_rgb=False',
        'model.backbone.cross_heads=1',
        'model.backbone.arch.num_heads=1',
    ],
)
def test_conflicting_config_is_rejected_by_key(override, trained, scenes, capsys):
    for command in (
        ('test', *trained),
        ('predict', *trained, scenes / 'images/val'),
        ('export', *trained),
    ):
        assert run(*command, '--cfg-options', override) == 1
        assert override.partition('=')[0] + ':' in capsys.readouterr().err


def test_explicit_defaults_and_test_options_are_accepted(trained):
    options = (
        'model.backbone.iterations=2',
        'model.test_cfg.mode=whole',
        'model.neck.norm_cfg.type=BN',
    )
    assert evaluate_metrics(*trained, '--cfg-options', *options) == evaluate_metrics(*trained)


@pytest.mark.parametrize('kind', ['SPFormer', 'LearnedPositionSPFormer'])
def test_checkpoint_loads_with_other_img_size(kind, train, scenes):
    backbone = f'model = dict(backbone=dict(type={kind!r}))'
    assert train(backbone, 'model = dict(backbone=dict(img_size=32))') == 0
    assert train(backbone, "load_from = 'run/iter_4.pth'", work_dir='tuned') == 0
    assert read_checkpoint('tuned/iter_4.pth')['state_dict']['backbone.pos_embed'].shape[1] == 32
    expected, actual = (spformer_mm.Predictor(c, 'run/iter_4.pth').model for c in (None, 'tiny.py'))
    images = torch.randn(1, 3, 32, 48)
    assert torch.equal(actual(images), expected(images))


@pytest.mark.parametrize(
    'key, payload',
    [
        ('neck', dict(type='os.mkdir', path='ran')),
        ('neck', dict(type='mmpretrain.TIMMBackbone', model_name='resnet18')),
        (
            'decode_head',
            dict(type='FCNHead', loss_decode=dict(type='CrossEntropyLoss', class_weight='x.pkl')),
        ),
    ],
)
def test_stored_config_rejects_unsafe_types(key, payload, trained, capsys):
    content = read_checkpoint(trained[1])
    content['meta']['resolved_config']['model'][key] = payload
    torch.save(content, 'bad.pth')
    assert run('test', 'bad.pth') == 1
    assert 'only taken from a config file that you give' in capsys.readouterr().err
    assert not Path('ran').exists()


def test_stored_imports_and_text_are_never_executed(trained, monkeypatch):
    Path('payload.py').write_text('import os\nos.mkdir("ran")')
    monkeypatch.syspath_prepend(Path.cwd())
    content = read_checkpoint(trained[1])
    content['meta']['resolved_config']['custom_imports'] = dict(imports=['payload'])
    content['meta']['resolved_config']['model']['_scope_'] = 'payload'
    torch.save(content, 'imports.pth')
    assert run('test', 'imports.pth') == 0
    content['meta'] = dict(cfg='model = dict(type=__import__("os").mkdir("ran"))')
    torch.save(content, 'text.pth')
    assert run('test', 'text.pth') == 1 and not Path('ran').exists()


def test_builtin_configs_round_trip_and_pass_allowlist():
    for name in CONFIGS:
        config = load_config(name)
        stored = to_plain_data(config.to_dict())
        assert from_json(to_json(stored)) == stored
        check_buildable(select_portable_keys(stored, TRAINING_KEYS), name)
        # Formatting with yapf takes a second for each config, and changes only whitespace.
        text = Config(config.to_dict(), format_python_code=False).pretty_text
        assert parse_dumped_config(text) == config.to_dict(), name
    assert parse_dumped_config(config.pretty_text) == config.to_dict()


@pytest.fixture
def served_url(monkeypatch):
    """The URL at which a local test server serves the file ``served.pth``."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(Path('served.pth').read_bytes())

    monkeypatch.setenv('TORCH_HOME', 'hub')
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    with HTTPServer(('127.0.0.1', 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f'http://127.0.0.1:{server.server_port}/served.pth'
        server.shutdown()


def test_truncated_download_is_removed(served_url, trained):
    content = trained[1].read_bytes()
    Path('served.pth').write_bytes(content[:5000])
    with pytest.raises(UserError, match='served.pth: the download is unusable'):
        read_checkpoint(served_url)
    Path('served.pth').write_bytes(content)
    assert read_checkpoint(served_url)['meta']['iter'] == 100


@pytest.mark.parametrize(
    'name, cause',
    [
        ('open-mmlab://net', 'it would run posix.mkdir'),
        ('torchvision://net', 'it would run posix.mkdir'),
        ('s3://bucket/net.pth', 'download it'),
    ],
)
def test_no_scheme_uses_upstream_loader(name, cause, served_url, train, monkeypatch, capsys):
    torch.save({'state_dict': Payload()}, 'served.pth')
    for table in ('get_external_models', 'get_torchvision_models'):
        monkeypatch.setattr(model_zoos, table, lambda: {'net': served_url})
    start = f"model = dict(decode_head=dict(init_cfg=dict(type='Pretrained', checkpoint={name!r})))"
    assert train(start) == 1
    assert cause in capsys.readouterr().err and not Path('ran').exists()


def test_training_restores_process_state(train):

    def get_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)]
        return (
            dict(CheckpointLoader._schemes),
            handlers,
            signal.pthread_sigmask(signal.SIG_BLOCK, []),
        )

    before = get_state()
    assert train() == 0 and get_state() == before
