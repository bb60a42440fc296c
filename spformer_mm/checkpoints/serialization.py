"""Reading and writing checkpoints, and loading weights strictly."""

import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from spformer_mm.errors import UserError, format_truncated_list
from spformer_mm.fileio.atomic import atomic_write

from .downloads import download_checkpoint
from .migration import FORMAT_VERSION, add_missing_weights, get_format_version, upgrade_meta
from .plain_data import from_json, to_json
from .unpickling import load_data

ONNX_META = 'spformer_mm.checkpoint'


def _load_file(path: Path) -> Any:
    if path.suffix == '.safetensors':
        with safetensors.safe_open(path, 'pt') as file:
            meta = from_json((file.metadata() or {}).get('meta', '{}'))
        return {'state_dict': safetensors.torch.load_file(path), 'meta': meta}
    return _load_onnx(path) if path.suffix == '.onnx' else load_data(path)


def _load_onnx(path: Path) -> dict:
    """Return a checkpoint whose only weight is the file content, for an ``OnnxGraph``."""
    import onnx

    content = path.read_bytes()
    properties = {entry.key: entry.value for entry in onnx.load_from_string(content).metadata_props}
    if ONNX_META not in properties:
        raise ValueError("it lacks spformer-mm's metadata; export its checkpoint again")
    meta = from_json(properties[ONNX_META])
    meta['onnx_model']['backbone']['size'] = len(content)
    graph = torch.frombuffer(bytearray(content), dtype=torch.uint8)
    return {'state_dict': {'backbone.graph': graph}, 'meta': meta}


def read_checkpoint(name: str | Path) -> dict[str, Any]:
    """Read a file or URL into a dict with ``state_dict`` and ``meta``, in the current format."""
    if '://' not in str(name):
        return _read_file(Path(name))
    path = download_checkpoint(str(name))
    try:
        return _read_file(path)
    except UserError as error:
        path.unlink()  # A truncated file in the cache would fail every later run.
        raise UserError(f'{name}: the download is unusable, and was removed: {error}') from error


def _read_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f'{path}: no such checkpoint file')
    try:
        content = _load_file(path)
    except Exception as error:  # A corrupt file can raise any exception.
        raise UserError(f'{path}: not a usable checkpoint: {error}') from error
    checkpoint = content if isinstance(content, dict) else {}
    meta = checkpoint['meta'] if isinstance(checkpoint.get('meta'), dict) else {}
    if (version := get_format_version(meta)) not in range(1, FORMAT_VERSION + 1):
        raise UserError(f'{path}: written by a newer spformer-mm (format {version}); upgrade')
    weights = checkpoint.get('state_dict', checkpoint.get('model', checkpoint))
    items = weights.items() if isinstance(weights, dict) else ()
    if not items or not all(isinstance(k, str) and isinstance(v, Tensor) for k, v in items):
        raise UserError(f'{path}: holds no weights')
    checkpoint = {} if weights is checkpoint else checkpoint
    state_dict = {key.removeprefix('module.'): tensor for key, tensor in items}
    return {**checkpoint, 'meta': upgrade_meta(meta), 'state_dict': state_dict}


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Load ``weights``, whose keys and shapes must match."""
    model_state = module.state_dict()
    weights = dict(weights)
    add_missing_weights(weights, model_state)
    mismatches = {
        'missing': [key for key in model_state if key not in weights],
        'unexpected': [key for key in weights if key not in model_state],
        'of another shape': [
            f'{key}: {list(weights[key].shape)} in the file, {list(tensor.shape)} in the model'
            for key, tensor in model_state.items()
            if key in weights and weights[key].shape != tensor.shape
        ],
    }
    report = ''.join(
        f'\n{len(keys)} {kind}:{format_truncated_list(keys)}'
        for kind, keys in mismatches.items()
        if keys
    )
    if report:
        raise UserError(f'{source}: the weights do not fit this {type(module).__name__}.{report}')
    module.load_state_dict(weights)


def _to_serializable(value: Any) -> Any:
    """Convert ``value`` to types that ``torch.load(weights_only=True)`` accepts, on the CPU."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Counter):
        return dict(value)
    if isinstance(value, dict):
        return {key: _to_serializable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_to_serializable, value))
    return value


def write_checkpoint(checkpoint: dict, path: Path) -> None:
    """Write ``checkpoint`` atomically. Raise ``UserError`` if a weight is not finite."""
    checkpoint = _to_serializable(checkpoint)
    if non_finite := [k for k, v in checkpoint['state_dict'].items() if not v.isfinite().all()]:
        raise UserError(f'{non_finite[0]} is not finite, so {path} was not written')
    try:
        with atomic_write(path) as stream:
            torch.save(checkpoint, stream)
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(f'{path}: cannot be written ({cause}); earlier ones are intact') from error


def encode_weights(weights: Mapping[str, Tensor], meta: dict) -> bytes:
    """Return the content of a safetensors file for ``read_checkpoint``."""
    tensors = {key: value.cpu().contiguous() for key, value in weights.items()}
    return safetensors.torch.save(tensors, {'meta': encode_meta(meta)})


def encode_meta(meta: dict) -> str:
    return to_json({'spformer_mm_format': FORMAT_VERSION, **_to_serializable(meta)})


def compute_weights_fingerprint(weights: Mapping[str, Tensor]) -> str:
    """Return the CRC-32 of all tensors, in key order, as eight hex digits."""
    checksum = 0
    for _, tensor in sorted(weights.items()):
        checksum = zlib.crc32(
            tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data, checksum
        )
    return f'{checksum:08x}'
