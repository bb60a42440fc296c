"""Export a checkpoint to ONNX with a runner, or to safetensors weights."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from spformer_mm.errors import UserError

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_checkpoint(parser)
    options.add_overwrite(parser)
    parser.add_argument('--data-root', help='a data directory whose images check the runner')
    parser.add_argument(
        '--out', type=Path, nargs='+', metavar='FILE',
        help='.onnx and .safetensors files (default: both, beside the checkpoint)',
    )  # fmt: skip
    parser.add_argument('--half', action='store_true', help="store the ONNX file's weights in fp16")


def run(arguments: argparse.Namespace) -> None:
    from spformer_mm.apis.export import export_model

    print(f'Exporting {arguments.checkpoint}.', flush=True)
    results = export_model(
        arguments.checkpoint,
        arguments.out,
        config=arguments.config,
        options=options.parse_overrides(arguments),
        overwrite=arguments.overwrite,
        half=arguments.half,
        list_test_images=partial(_list_test_images, data_root=arguments.data_root),
    )
    for result in results:
        print(f'Wrote {result.path}.{_format_checks(result)}')
        for rejection in result.rejections:
            print(f'The runner rejects {rejection}')


def _list_test_images(predictor: Any, data_root: str | None) -> list[Path]:
    """Return two test images; none if the data is missing and ``data_root`` is None."""
    from spformer_mm.analysis.evaluation_data import load_test_set

    try:
        data = load_test_set(predictor, data_root, 2)
    except (UserError, OSError):
        if data_root:
            raise
        return []
    samples = (data.dataset.get_data_info(index) for index in data.indices)
    return [Path(sample['img_path']) for sample in samples if sample.get('img_path')]


def _format_checks(result: Any) -> str:
    if result.max_logit_error is None:
        return ''
    text = f" Its logits are within {result.max_logit_error:.1e} of PyTorch's."
    if result.unsupported_step:
        return f'{text} No runner is written, since the model needs {result.unsupported_step}.'
    images = '2 generated images (pass --data-root for real ones)'
    images = f'{result.test_image_count} test images' if result.test_image_count else images
    return f'{text} {result.runner_path} agrees with predict on {result.agreement:.2%} of {images}.'
