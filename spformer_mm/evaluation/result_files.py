"""Naming, encoding and writing the per-image results of a test."""

from pathlib import Path

from spformer_mm.fileio.outputs import Outputs

from .mask_encoding import select_mask_encoding


def get_result_path(directory: Path, image_path: str, dataset_meta: dict, suffix: str) -> Path:
    """Keep the subdirectories below ``image_folder``, so that equal file names do not collide."""
    path = Path(image_path)
    name = path.relative_to(dataset_meta.get('image_folder') or path.parent)
    return directory / name.with_suffix(suffix)


def encode_prediction(sample: dict, dataset_meta: dict) -> bytes:
    """Return the sample's predicted mask as a PNG in the encoding of the dataset's own masks."""
    labels = sample['pred_sem_seg']['data']
    encoding = select_mask_encoding(dataset_meta, bool(sample.get('reduce_zero_label')))
    return encoding.encode_png(labels.cpu().numpy().reshape(labels.shape[-2:]), sample['img_path'])


def write_masks(outputs: Outputs, samples: list[dict], dataset_meta: dict) -> None:
    for sample in samples:
        path = get_result_path(outputs.directory, sample['img_path'], dataset_meta, '.png')
        outputs.write(path, encode_prediction(sample, dataset_meta))
