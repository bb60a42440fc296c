"""The package's layers and its list of subpackages."""

import ast
import graphlib
import tomllib

from .support import ROOT

PACKAGE = ROOT / 'spformer_mm'
LAYERS = [
    *('errors', 'stack', 'registration', 'fileio', 'ops', 'superpixels', 'indexing'),
    *('checkpoints', 'models', 'datasets', 'config', 'evaluation', 'visualization', 'engine'),
    *('export', 'apis', 'analysis', 'fitting', '__init__', 'cli', '__main__'),
]
DOCUMENTED_PATH = PACKAGE / 'engine/predictor.py'
MODULES = {
    '.'.join(path.relative_to(ROOT).with_suffix('').parts).removesuffix('.__init__'): path
    for path in PACKAGE.rglob('*.py')
}


def iter_imports(path):
    """Yield the dotted name of everything that a module imports, also inside functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            module = '.'.join([*parents, *filter(None, [node.module])])
            yield from (f'{module}.{alias.name}' for alias in node.names)


def test_modules_import_only_lower_layers():
    violations = []
    for path in set(MODULES.values()) - {DOCUMENTED_PATH}:
        layer = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix('.py'))
        forbidden = [f'spformer_mm.{name}.' for name in LAYERS[layer + 1 :]]
        if LAYERS.index('fileio') <= layer <= LAYERS.index('indexing'):
            # The mmcv backend is the one use of OpenMMLab there.
            forbidden += ['mmengine.', 'mmseg.', 'mmpretrain.']
            forbidden += [] if LAYERS[layer] == 'ops' else ['mmcv.']
        violations += [
            (path, name) for name in iter_imports(path) if f'{name}.'.startswith(tuple(forbidden))
        ]
    assert violations == []


def test_ops_have_no_import_cycle():
    graph = {
        module: {
            name if name in MODULES else name.rpartition('.')[0] for name in iter_imports(path)
        }
        for module, path in MODULES.items()
        if module.startswith('spformer_mm.ops')
    }
    graph['spformer_mm.ops.backend'].add('spformer_mm.ops.kernels')  # It is imported by name.
    assert 'spformer_mm.ops.kernels.position' in graphlib.TopologicalSorter(graph).static_order()


def test_pyproject_lists_every_package():
    settings = tomllib.loads((ROOT / 'pyproject.toml').read_text())
    packages = {module for module, path in MODULES.items() if path.name == '__init__.py'}
    assert set(settings['tool']['setuptools']['packages']) == packages | {'spformer_mm.configs'}
