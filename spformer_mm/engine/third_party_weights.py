"""Safe and strict loading for third-party modules, which read their own pretrained weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.runner import CheckpointLoader

from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.errors import UserError, format_truncated_list
from spformer_mm.models.backbone import Backbone


def _load_checkpoint(name: str, *_: Any, **__: Any) -> dict:
    checkpoint = read_checkpoint(name)
    if name.startswith('mmcls://'):  # These are whole classifiers, loaded into a backbone.
        weights = checkpoint['state_dict'].items()
        return {'state_dict': {k.removeprefix('backbone.'): v for k, v in weights}}
    return checkpoint


@contextmanager
def guard_pretrained_loading(model: Any) -> Iterator[None]:
    """Read every checkpoint with ``read_checkpoint`` inside the block, which runs ``init_weights``.

    ``CheckpointLoader.register_scheme`` cannot be undone, so it would affect the whole process.
    """
    schemes, CheckpointLoader._schemes = CheckpointLoader._schemes, {'': _load_checkpoint}
    try:
        with _require_loaded_weights(getattr(model, 'backbone', None)):
            yield
    finally:
        CheckpointLoader._schemes = schemes


@contextmanager
def _require_loaded_weights(backbone: Any) -> Iterator[None]:
    """Raise ``UserError`` for missing pretrained weights, which third-party backbones only log."""
    init_cfg = getattr(backbone, 'init_cfg', None)
    if (
        not isinstance(init_cfg, dict)
        or init_cfg['type'] != 'Pretrained'
        or isinstance(backbone, Backbone)
    ):
        yield
        return
    before = {name: p.detach().clone() for name, p in backbone.named_parameters() if p.ndim > 1}
    yield
    if unset := [name for name, old in before.items() if old.equal(backbone.get_parameter(name))]:
        raise UserError(
            f'{init_cfg["checkpoint"]}: has no matching weights for:{format_truncated_list(unset)}'
        )
