"""The manual's figure of cells, weights and superpixels, from the demo's model."""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch

from spformer_mm import Predictor, ops
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.visualization.drawing import colorize_labels, draw_boundaries, draw_contact_sheet

IMAGE_SIZE, CELL_SIZE, ZOOM = 128, 16, 2


def compute_token_weights(association: torch.Tensor, row: int, column: int) -> np.ndarray:
    """Apply Eq. 1 to a one-hot map of the token at ``row`` and ``column``."""
    values = torch.zeros(1, 1, IMAGE_SIZE // CELL_SIZE, IMAGE_SIZE // CELL_SIZE)
    values[..., row, column] = 1
    weights = ops.expand(values, association)[0, 0].numpy()
    return cv2.resize(weights / weights.max(), (IMAGE_SIZE, IMAGE_SIZE))[..., None]


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint', help='the checkpoint of spformer-mm demo')
    parser.add_argument('--out', type=Path, default=Path('docs/concepts.jpg'))
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--token', type=int, nargs=2, default=(3, 3), metavar=('ROW', 'COLUMN'))
    arguments = parser.parse_args()
    predictor = Predictor(arguments.checkpoint)
    image, _ = draw_scene(np.random.default_rng(arguments.seed), IMAGE_SIZE)
    association = predictor.associations(image)['decoder']
    rows, columns = np.mgrid[:IMAGE_SIZE, :IMAGE_SIZE] // CELL_SIZE
    cells, weights = (
        rows * IMAGE_SIZE + columns,
        compute_token_weights(association.weights, *arguments.token),
    )
    panels = {
        '1. cells': draw_boundaries(image, cells, ZOOM),
        "2. one token's weights": draw_boundaries(
            np.uint8(0.4 * image * (1 - weights) + 255 * weights), cells, ZOOM
        ),
        '3. superpixels': draw_boundaries(image, association.compute_label_map(), ZOOM),
        '4. the mask': colorize_labels(predictor.segment(image), predictor.palette),
    }
    cv2.imwrite(str(arguments.out), draw_contact_sheet([list(panels.values())], list(panels)))
