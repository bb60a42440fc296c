"""Train a small SPFormer on synthetic scenes, and draw its superpixels."""

import tempfile
from pathlib import Path

from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.datasets.synthetic import write_scenes
from spformer_mm.engine.device import select_device
from spformer_mm.fileio.encoding import encode_image
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.index import index_dataset
from spformer_mm.visualization.drawing import colorize_labels, draw_boundaries, draw_contact_sheet

from .predictor import Predictor
from .training import train


def run_demo(sheet_path: Path, overrides: dict, overwrite: bool, device: str | None) -> float:
    """Train in a new directory beside ``sheet_path``, write the sheet, and return the val mIoU."""
    select_device(device)  # Fail before the scenes are generated.
    outputs = Outputs.from_file(sheet_path, overwrite=overwrite)
    sheet_path.parent.mkdir(parents=True, exist_ok=True)
    work_dir = Path(tempfile.mkdtemp(prefix='run_', dir=sheet_path.parent))
    index = index_dataset(write_scenes(work_dir / 'scenes'))
    config = load_config('spformer/demo', overrides)
    config.work_dir = str(work_dir)
    set_data_root(config, str(index.root))
    runner = train(config, device=device, index=index)

    predictor, rows = Predictor(work_dir / f'iter_{runner.iter}.pth', device=device), []
    for image, ground_truth in map(index.load, index.samples['val'][:3]):
        rows.append([
            image,
            draw_boundaries(image, predictor.superpixels(image)['decoder'], zoom=3),
            colorize_labels(predictor.segment(image), predictor.palette),
            colorize_labels(ground_truth, predictor.palette),
        ])  # fmt: skip
    sheet = draw_contact_sheet(rows, ['image', 'superpixels', 'prediction', 'ground truth'])
    outputs.write(sheet_path, encode_image(sheet_path, sheet))
    return runner.message_hub.get_scalar('val/mIoU').current()
