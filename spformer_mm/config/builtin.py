"""Finding the builtin configs."""

from pathlib import Path

from spformer_mm.errors import UserError, format_suggestion


def get_config_root() -> Path:
    """Return the directory of the builtin configs: in a wheel's package, or beside a checkout's."""
    package = Path(__file__).parents[1]
    return package / 'configs' if (package / 'configs').is_dir() else package.parent / 'configs'


def shipped_config(name: str) -> str:
    """Return the absolute path of a builtin config such as ``'spformer/ade20k_s16'``."""
    root = get_config_root()
    stem = name.removeprefix('configs/').removesuffix('.py')
    if (root / f'{stem}.py').is_file():
        return str(root / f'{stem}.py')
    names = [str(path.relative_to(root).with_suffix('')) for path in root.rglob('*.py')]
    raise UserError(f'{name}: no such config file{format_suggestion(stem, names)}')


def find_config(name: str | Path) -> Path:
    """Return ``name`` if it is a file, or else the path of the builtin config of that name."""
    return Path(name if Path(name).is_file() else shipped_config(str(name)))
