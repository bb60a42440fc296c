"""Checking that the supported OpenMMLab distributions are installed."""

import importlib
import importlib.metadata
import importlib.util

_PACKAGES = ('torch', 'torchvision', 'mmengine', 'mmcv', 'mmseg', 'mmpretrain', 'cv2')
# They install into the same directories as the fork, so uninstalling either breaks the other.
_ORIGINAL_DISTRIBUTIONS = (
    *('mmcv', 'mmcv-full', 'mmcv-lite', 'mmengine', 'mmengine-lite'),
    *('mmpretrain', 'mmsegmentation'),
)
# The tested minor versions, as in pyproject.toml. Our subclasses override private methods.
VERSIONS = {
    'onedl-mmcv': '>=2.3.6,<2.4',
    'onedl-mmengine': '>=0.10.12,<0.11',
    'onedl-mmpretrain': '>=1.3.6,<1.4',
    'onedl-mmsegmentation': '>=1.4.2,<1.5',
}


class MissingStackError(ImportError):
    """OpenMMLab is missing or unsupported. The message gives the fix in one line."""


def require_stack() -> None:
    """Raise ``MissingStackError`` unless the supported distributions are installed."""
    if originals := [name for name in _ORIGINAL_DISTRIBUTIONS if _get_version(name)]:
        raise MissingStackError(
            f'{", ".join(originals)} conflicts with the onedl fork of OpenMMLab that spformer-mm '
            'requires: create a new environment, and run pip install . there'
        )
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise MissingStackError(
            f'spformer-mm needs {", ".join(missing)}: in its checkout, run pip install .'
        )
    from packaging.specifiers import SpecifierSet  # It comes with the packages above.

    for name, bounds in VERSIONS.items():
        version = _get_version(name)
        if version and not SpecifierSet(bounds).contains(version, prereleases=True):
            raise MissingStackError(
                f'{name} {version} is installed, but spformer-mm requires {bounds}: '
                f'run pip install "{name}{bounds}"'
            )
    try:
        importlib.import_module('cv2')
    except ImportError as error:
        raise MissingStackError(
            f'OpenCV cannot be imported ({error}): on a headless server, '
            'run apt-get install libgl1 libglib2.0-0'
        ) from error


def _get_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
