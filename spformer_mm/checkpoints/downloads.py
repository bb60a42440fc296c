"""Downloading a checkpoint by URL or by model-zoo name."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlparse

import torch

from spformer_mm.errors import UserError, format_suggestion


def _resolve_url(name: str) -> str:
    scheme, _, model = name.partition('://')
    if scheme in ('http', 'https'):
        return name
    from mmengine.runner import checkpoint as model_zoos

    url_tables = {
        **dict.fromkeys(('open-mmlab', 'openmmlab'), model_zoos.get_external_models),
        **dict.fromkeys(('torchvision', 'modelzoo'), model_zoos.get_torchvision_models),
        'mmcls': model_zoos.get_mmcls_models,
    }
    if scheme not in url_tables:
        raise UserError(f'{name}: unsupported scheme {scheme}://; download it, and pass its path')
    if model not in (urls := url_tables[scheme]()):
        raise UserError(f'{name}: no such model{format_suggestion(model, urls)}')
    return urls[model]


def download_checkpoint(name: str) -> Path:
    """Return the path of the cached file for a URL or a name such as ``open-mmlab://resnet50``."""
    url = _resolve_url(name)
    digest = hashlib.sha256(url.encode()).hexdigest()[:12]
    path = Path(torch.hub.get_dir(), 'checkpoints', f'{digest}-{Path(urlparse(url).path).name}')
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except (OSError, ValueError, HTTPException) as error:
            raise UserError(f'{name}: cannot be downloaded ({error})') from error
    return path
