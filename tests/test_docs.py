import re
from pathlib import Path

import torch
from mmengine.config import Config

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.config.building import build_model
from spformer_mm.config.loading import load_config

from .support import ROOT, has_same_weights, run, write_child_config, write_tiny_segmentor

PAGES = [*ROOT.glob('*.md'), *ROOT.glob('docs/*.md'), *ROOT.glob('configs/**/*.md')]


def read_snippet(after, page='training'):
    text = (ROOT / f'docs/{page}.md').read_text().partition(after)[2]
    return re.search(r'```python\n(.*?)```', text, re.DOTALL)[1]


def list_anchors(page):
    titles = re.findall(r'^#+ (.*)', page.read_text(), re.MULTILINE)
    return {re.sub(r'[^\w -]', '', title).lower().replace(' ', '-') for title in titles}


def test_links_resolve():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r'\]\(([^)#:]*)#?([^):]*)\)', page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f'{page.name}: {path}#{anchor}')
    assert not broken


def test_documented_changes_affect_training(scenes):
    changes = ['', *map(read_snippet, ('**Freezing', '**Gradient accumulation', '**Dice'))]
    for number, change in enumerate(changes):
        config, flags = write_tiny_segmentor('.', change), ('--work-dir', number, '--no-validate')
        assert run('train', config, '--data-root', scenes, *flags) == 0
        assert has_same_weights('0/iter_4.pth', f'{number}/iter_4.pth') == (not change)


def test_vit_b_snippet_builds():
    config = write_child_config('.', 'spformer/custom_s16.py', read_snippet('**A ViT-B'))
    model = build_model(load_config(config, {'model.decode_head.num_classes': 3})).eval()
    assert model(torch.zeros(1, 3, 32, 32)).shape == (1, 3, 16, 16)


def test_upstream_config_snippet_loads():
    Path('child.py').write_text(read_snippet("mmseg's own files"))
    assert Config.fromfile('child.py').train_cfg.max_iters == 20000


def test_builtin_base_snippet_equals_relative_inheritance():
    Path('parent.py').write_text(read_snippet('## Your own config'))
    Path('child.py').write_text("_base_ = 'parent.py'")
    expected = load_config('spformer/custom_t16', {'train_cfg.max_iters': 2000})
    assert load_config('child.py').to_dict() == expected.to_dict()


def test_plain_pytorch_snippet_trains():
    variables = {}
    exec(read_snippet('## Plain', 'api').replace('=True', '=False'), variables)
    assert all(parameter.grad is not None for parameter in variables['model'].parameters())


def test_cross_attention_snippet_trains(scenes, monkeypatch):
    Path('gated_attention.py').write_text(read_snippet('## Your own cross', 'models'))
    monkeypatch.syspath_prepend(Path.cwd())
    config = write_tiny_segmentor('.', read_snippet('on `PYTHONPATH`', 'models'))
    assert run('train', config, '--data-root', scenes, '--work-dir', 'run', '--no-validate') == 0
    weights = read_checkpoint('run/iter_4.pth')['state_dict']
    for name in ('gate.bias', 'token_query.1.bias'):  # Both start at zero.
        assert weights[f'backbone.stages.0.iterations.0.{name}'].any()
