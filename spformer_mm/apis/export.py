"""Exporting a checkpoint to ONNX and safetensors files."""

import importlib.util
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from spformer_mm.errors import UserError
from spformer_mm.export.onnx_export import OnnxExportWrapper, export_graph
from spformer_mm.export.weights import build_export_meta, encode_safetensors
from spformer_mm.fileio.outputs import Outputs

from .predictor import Predictor

_SUFFIXES = ('.onnx', '.safetensors')
_MIN_AGREEMENT = 0.995

_CHECKED_REGION = np.s_[:1200, :1200]  # Files are decoded whole, and predicted on this crop.

ImageLister = Callable[[Predictor], list[Path]]


class ExportResult(NamedTuple):
    """A written file and, for an ONNX file, the results of its checks."""

    path: Path
    max_logit_error: float | None = None  # ONNX Runtime against PyTorch.
    unsupported_step: str | None = None  # The preprocessing for which there is no runner.
    runner_path: Path | None = None
    agreement: float | None = None  # The runner against ``Predictor``, from 0 to 1.
    test_image_count: int = 0  # If 0, ``agreement`` is on generated images.
    rejections: tuple[str, ...] = ()  # The test images that the runner rejects, with the cause.


def export_model(
    checkpoint: str | Path,
    paths: Sequence[Path] | None = None,
    *,
    config: str | Path | None = None,
    options: dict | None = None,
    overwrite: bool = False,
    half: bool = False,
    list_test_images: ImageLister = lambda _: [],
) -> list[ExportResult]:
    """Export a checkpoint in fp32 on the CPU, as ``spformer-mm export`` does.

    Args:
        paths: .onnx and .safetensors files. The default is both, beside the checkpoint.
        config, options: As ``Predictor`` takes them.
        half: Store the ONNX file's weights in fp16.
        list_test_images: Returns the files on which the runner must agree with the predictor.
    """
    source = Path(checkpoint)
    paths = paths or [source.with_suffix(suffix) for suffix in _SUFFIXES if suffix != source.suffix]
    _check_paths(source, paths)
    if half and all(path.suffix != '.onnx' for path in paths):
        raise UserError(f'--half applies to .onnx files; got only {paths[0]}')
    outputs = {path: Outputs.from_file(path, [source], overwrite) for path in paths}
    options = {**(options or {}), 'precision': 'fp32', 'ops_backend': 'auto'}
    predictor, results = Predictor(config, checkpoint, 'cpu', options), []
    for path in sorted(paths, key=lambda path: path.suffix):  # ONNX is first: its checks may fail.
        if path.suffix == '.onnx':
            content, result = _export_onnx(
                predictor, path, list_test_images(predictor), half, overwrite
            )
        else:
            content = encode_safetensors(predictor.model, predictor.config, predictor.meta)
            result = ExportResult(path)
        outputs[path].write(path, content)
        results.append(result)
    return results


def _check_paths(source: Path, paths: Sequence[Path]) -> None:
    if source.suffix == '.onnx':
        raise UserError(f'{source}: is already an export; expected a .pth or .safetensors file')
    if invalid_paths := [path for path in paths if path.suffix not in _SUFFIXES]:
        raise UserError(f'{invalid_paths[0]}: --out takes .onnx and .safetensors files')
    packages = ('onnx', 'onnxruntime', 'onnxscript')
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    if missing and any(path.suffix == '.onnx' for path in paths):
        raise UserError(f'ONNX export needs: pip install {" ".join(missing)}')


def _export_onnx(
    predictor: Predictor, path: Path, test_images: list[Path], half: bool, overwrite: bool
) -> tuple[bytes, ExportResult]:
    """Return the checked ONNX file's content, after writing its runner beside ``path``."""
    from spformer_mm.export import onnx_package as package  # It imports the optional onnxruntime.

    wrapper = OnnxExportWrapper(
        predictor.model, predictor.config, predictor.bands, predictor.in_channels
    )
    transforms, runner_path = predictor.pipeline.transforms[:-1], path.with_name(package.RUNNER)
    unsupported_step = package.find_unsupported_step(wrapper, transforms)
    outputs = Outputs(path.parent, [] if unsupported_step else [runner_path], (), overwrite)
    graph, max_error = export_graph(wrapper, path, half)
    meta = build_export_meta(predictor.config, predictor.meta)
    encoding = None if predictor.is_classifier else predictor.get_mask_encoding()
    package.add_metadata(
        graph, wrapper, transforms, meta, predictor.classes, predictor.palette, encoding
    )
    content = graph.SerializeToString()
    if unsupported_step:
        return content, ExportResult(path, max_error, unsupported_step)
    runner, fractions, rejections = package.onnx_runner.Model(content), {}, []
    for image_path in test_images:
        try:
            fractions[image_path] = measure_agreement(runner, predictor, image_path)
        except ValueError as error:
            rejections.append(f'{image_path}: {error}')
    test_image_count = len(fractions)
    with tempfile.TemporaryDirectory() as directory:
        for index, image in enumerate([] if fractions else wrapper.generate_images()):
            image_path = Path(directory, f'generated_{index}.tif')
            tifffile.imwrite(image_path, image, photometric='minisblack', planarconfig='contig')
            fractions[Path(image_path.name)] = measure_agreement(runner, predictor, image_path)
    for image_path, fraction in fractions.items():
        if not fraction >= _MIN_AGREEMENT:
            raise UserError(
                f'{path} was not written: its runner agrees with predict on {fraction:.1%} of '
                f'{image_path}; expected at least {_MIN_AGREEMENT:.1%}'
            )
    outputs.write(runner_path, package.build_runner_source())
    checks = float(np.mean([*fractions.values()])), test_image_count, tuple(rejections)
    return content, ExportResult(path, max_error, None, runner_path, *checks)


def measure_agreement(runner: Any, predictor: Predictor, path: Path) -> float:
    """Return the fraction of equal labels, or of probability, when each decodes ``path`` itself."""
    from spformer_mm.export.onnx_runner import read_image

    values, image = read_image(path), predictor.read(path)
    if values.shape[:2] != image.shape[:2]:
        return 0
    if predictor.is_classifier:
        return np.minimum(runner.classify(values), predictor.classify(image)).sum()
    crop: Any = image[_CHECKED_REGION]
    crop.is_nodata = None if image.is_nodata is None else image.is_nodata[_CHECKED_REGION]
    return (runner.segment(values[_CHECKED_REGION]) == predictor.segment(crop)).mean()
