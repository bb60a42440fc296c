"""Reading ``torch.save`` files without executing any code that they reference."""

import codecs
import pickle
import re
import tarfile
import types
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy._core import multiarray


class _Placeholder:
    """Replaces the upstream Runner's log history and DeiT's arguments, which nothing reads."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


_DTYPES: set[Any] = {type(np.dtype(code)) for code in '?bhilqBHILQefdSU'}
# Pairs of object and pickled name. Leaving ``safe_globals`` then removes no entry of the caller's.
_SAFE_GLOBALS: list[Any] = [
    *((cls, f'{cls.__module__}.{cls.__name__}') for cls in _DTYPES | {np.ndarray, np.dtype}),
    *(
        (getattr(multiarray, name), f'numpy.{core}.multiarray.{name}')
        for core in ('core', '_core')  # NumPy 1 and 2
        for name in ('_reconstruct', 'scalar')
    ),
    (OrderedDict, 'mmengine.config.config.ConfigDict'),
    (_Placeholder, 'mmengine.logging.history_buffer.HistoryBuffer'),
    (_Placeholder, 'builtins.getattr'),
    (_Placeholder, 'argparse.Namespace'),
]
_LEGACY_GLOBALS = {
    **{name: value for value, name in _SAFE_GLOBALS},
    '__builtin__.getattr': _Placeholder,
    '_codecs.encode': codecs.encode,
    'collections.OrderedDict': OrderedDict,
    'torch.Size': torch.Size,
    'torch._utils._rebuild_parameter': torch._utils._rebuild_parameter,
    'torch._utils._rebuild_tensor_v2': torch._utils._rebuild_tensor_v2,
}


class _LegacyUnpickler(pickle.Unpickler):
    """``weights_only=True`` rejects the format before PyTorch 1.6, which model zoos still serve."""

    def find_class(self, module: str, name: str) -> Any:
        if f'{module}.{name}' not in _LEGACY_GLOBALS:
            raise pickle.UnpicklingError(f'unsupported GLOBAL {module}.{name}')
        return _LEGACY_GLOBALS[f'{module}.{name}']


_LEGACY_PICKLE = types.SimpleNamespace(
    __name__='pickle',
    Unpickler=_LegacyUnpickler,
    load=lambda stream, **options: _LegacyUnpickler(stream, **options).load(),
)


def load_data(path: Path) -> Any:
    """Return the file's content on the CPU. Raise ``UnpicklingError`` unless it is only data."""
    with path.open('rb') as stream:  # torch.load reads a tar archive without the unpickler.
        is_legacy = stream.read(1) == pickle.PROTO and not tarfile.is_tarfile(path)
    try:
        if is_legacy:
            return torch.load(path, 'cpu', pickle_module=_LEGACY_PICKLE, weights_only=False)
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            return torch.load(path, map_location='cpu', weights_only=True)
    except pickle.UnpicklingError as error:
        # PyTorch's message spans many lines, and recommends weights_only=False.
        match = re.search(r'GLOBAL (\S+)', str(error))
        cause = f'it would run {match[1]}' if match else 'it is not a pickle of tensors and data'
        raise pickle.UnpicklingError(f'{cause}, and no checkpoint may run code') from error
