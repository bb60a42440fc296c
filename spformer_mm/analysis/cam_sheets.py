"""Contact sheets that compare SPNet's Grad-CAM with ResNet-50's."""

from pathlib import Path
from typing import Any

import numpy as np

from spformer_mm.apis.inputs import Inputs, find_inputs, process_images
from spformer_mm.apis.predictor import Predictor
from spformer_mm.errors import UserError
from spformer_mm.fileio.encoding import encode_image
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.models.spnet.backbone import SPNet
from spformer_mm.models.vit.from_timm import load_timm_model, to_imagenet_input
from spformer_mm.ops.grid import ceil_div
from spformer_mm.visualization.drawing import draw_contact_sheet, draw_heatmap

from .grad_cam import compute_resnet_cams, compute_spnet_cam


def write_cam_sheets(
    predictor: Predictor,
    inputs: Inputs,
    output_directory: Path,
    label: int | None = None,
    stage: int = -1,
    resnet_checkpoint: str | None = None,
    overwrite: bool = False,
) -> tuple[dict[Path, str], list[str]]:
    """Write ``NAME.jpg`` per image. Return the explained class by written file, and the errors."""
    names, failures = find_inputs(inputs, output_directory)
    paths = {path: output_directory / f'{name}.jpg' for path, name in names.items()}
    origin = ('cam', predictor.fingerprint)
    outputs = Outputs(output_directory, paths.values(), names, overwrite, origin)
    _check_arguments(predictor, label, stage)
    resnet = load_timm_model('resnet50.a1_in1k', resnet_checkpoint)
    resnet.to(predictor.model.data_preprocessor.device).eval()

    def draw(image: np.ndarray) -> tuple[bytes, int]:
        return _encode_sheet(predictor, resnet, image, label, stage)

    classes = {}
    for path, (content, index) in process_images(predictor.read, list(names), draw, failures):
        outputs.write(paths[path], content)
        classes[paths[path]] = predictor.classes[index]
    outputs.remove_stale_outputs()
    return classes, failures


def _check_arguments(predictor: Predictor, label: int | None, stage: int) -> None:
    backbone = getattr(predictor.model, 'backbone', None)
    if not isinstance(backbone, SPNet):
        raise UserError(f'{predictor.config.filename}: cam needs an SPNet config')
    if label is not None and label not in range(len(predictor.classes)):
        raise UserError(f'--label must be 0 to {len(predictor.classes) - 1}; got {label}')
    if not -len(backbone.stages) <= stage < len(backbone.stages):
        raise UserError(f'--stage must be 0 to {len(backbone.stages) - 1}; got {stage}')


def _encode_sheet(
    predictor: Predictor, resnet: Any, image: np.ndarray, label: int | None, stage: int
) -> tuple[bytes, int]:
    """Return a JPEG of the preprocessed image and its three maps, and the explained label."""
    batch = predictor.prepare(image)
    bgr = batch['inputs'][0].expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()
    inputs = predictor.model.data_preprocessor(batch)['inputs']
    superpixels = batch['data_samples'][0].superpixels[None].to(inputs.device)
    spnet_cam, label = compute_spnet_cam(predictor.model, inputs, superpixels, label, stage)
    # With classes other than ImageNet's, the ResNet explains its own prediction.
    resnet_label = label if len(predictor.classes) == resnet.num_classes else None
    rgb = to_imagenet_input(bgr[..., ::-1].copy()).float().to(inputs)
    *resnet_cams, _ = compute_resnet_cams(resnet, rgb, superpixels, resnet_label)
    panels = [draw_heatmap(bgr, cam.cpu().numpy()) for cam in (*resnet_cams, spnet_cam)]
    zoom = ceil_div(224, bgr.shape[1])
    titles = ['image', 'ResNet-50', 'ResNet-50 + superpixels', 'SPNet']
    sheet = draw_contact_sheet([[bgr.repeat(zoom, 0).repeat(zoom, 1), *panels]], titles)
    return encode_image(Path('sheet.jpg'), sheet), label
