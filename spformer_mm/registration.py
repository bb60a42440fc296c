"""Registering this package's types with OpenMMLab once the process has imported mmengine.

Importing OpenMMLab takes seconds, and ``--help``, ``ops`` and ``superpixels`` do not need it. All
three execute ``spformer_mm/__init__.py``, and mmengine has no plugin entry point, so only an import
hook can defer the registration.
"""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import io
import sys
import warnings
from types import ModuleType
from typing import Any

from .stack import MissingStackError, require_stack

_HOOKED_PACKAGES = ('mmengine', 'mmcv', 'mmseg', 'mmpretrain', 'spformer_mm')
_MODULES = (
    'checkpoints.upstream_loader',
    'config.model_index',
    'datasets.class_directories',
    'datasets.directory',
    'datasets.mnist',
    'datasets.packing',
    'datasets.superpixel_inputs',
    'datasets.transforms',
    'engine.hooks.checkpoint',
    'engine.loop',
    'engine.lr_decay',
    'engine.hooks.loss_log',
    'engine.muon',
    'engine.optimizer',
    'engine.hooks.cache_tokens',
    'evaluation.iou',
    'export.onnx_graph',
    'datasets.token_views',
    'models',
    'engine.hooks.superpixels',
    'visualization.visualizer',
)


def register_all() -> None:
    """Import OpenMMLab and every module that registers a type, and remove the import hook."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _ImportHook)]
    require_stack()
    # The fork prints notices about unused optional modules to stdout, which users parse.
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.filterwarnings('ignore', 'Fail to import ``MultiScaleDeformableAttention``')
        warnings.filterwarnings('ignore', category=SyntaxWarning)  # in uncompiled installs
        try:
            for package in ('mmseg.models', 'mmseg.datasets', 'mmpretrain.models'):
                importlib.import_module(package)
        except Exception as error:  # Incompatible versions fail assertions or dynamic linking.
            cause = ' '.join(str(error).split())
            raise MissingStackError(f'{package} cannot be imported: {cause}') from error
        for module in _MODULES:
            importlib.import_module(f'spformer_mm.{module}')
    # _base_ = 'NAME::...' reads this table. Its mmseg is the original distribution, not the fork.
    packages = importlib.import_module('mmengine.config.utils').MODULE2PACKAGE
    packages.update(mmseg='mmseg', spformer_mm='spformer_mm')


def register_on_import() -> None:
    """Register now if mmengine is imported, or else as soon as it is."""
    if 'mmengine' in sys.modules:
        register_all()
    else:
        sys.meta_path.insert(0, _ImportHook())


class _ImportHook:
    """Registers all types at the end of the outermost import that loads mmengine.

    Before that, the modules that registration imports would be partially initialized.
    """

    def __init__(self) -> None:
        self.depth = 0

    def find_spec(self, name: str, *args: Any) -> importlib.machinery.ModuleSpec | None:
        if (
            self.depth
            or name.partition('.')[0] not in _HOOKED_PACKAGES
            or name.endswith('.__main__')
        ):
            return None
        finders = (finder for finder in sys.meta_path if not isinstance(finder, _ImportHook))
        spec = next(filter(None, (finder.find_spec(name, *args) for finder in finders)), None)
        if spec is not None and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _RegisteringLoader(spec.loader, self)
        return spec


class _RegisteringLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, loader: importlib.machinery.SourceFileLoader, hook: _ImportHook) -> None:
        super().__init__(loader.name, loader.path)
        self.hook = hook

    def exec_module(self, module: ModuleType) -> None:
        self.hook.depth += 1
        try:
            super().exec_module(module)
        finally:
            self.hook.depth -= 1
        if 'mmengine' in sys.modules and self.hook in sys.meta_path:
            try:
                register_all()
            except Exception as error:
                # Callers catch ImportError around optional imports, so raise another type. The
                # warning outlasts any handler, and the next import retries.
                sys.meta_path.insert(0, self.hook)
                message = f'spformer_mm cannot register its types: {error!r}'
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                raise RuntimeError(message) from error
