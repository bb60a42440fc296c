"""Synthetic scenes for the demo: textured discs, boxes and thin rods on a textured ground."""

from pathlib import Path

import cv2
import numpy as np

from spformer_mm.fileio.encoding import write_image
from spformer_mm.indexing.labels import Labels

LABELS = Labels(('ground', 'disc', 'box', 'rod'), (0x303848, 0xF0883E, 0x58A6FF, 0xF8E45C))
_MEAN_BGR = np.array([(110, 125, 110), (85, 105, 170), (165, 120, 90), (95, 175, 180)])


def _draw_texture(label: int, size: int, random: np.random.Generator) -> np.ndarray:
    y, x = np.mgrid[:size, :size]
    angle = random.uniform(0, np.pi)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    patterns = [np.sin(along / 9), np.sin(along), np.sin(along) * np.sin(across), 0 * along]
    color = _MEAN_BGR[label] + random.normal(0, 14, 3)
    return color + 28 * patterns[label][..., None] + random.normal(0, 7, (size, size, 3))


def draw_scene(random: np.random.Generator, size: int = 128) -> tuple[np.ndarray, np.ndarray]:
    """Return a ``[size,size,3]`` BGR image and its ``[size,size]`` mask, both uint8."""
    image, mask = _draw_texture(0, size, random), np.zeros((size, size), np.uint8)
    for label in (*random.permutation([1, 1, 2, 2]), 3, 3):
        shape = np.zeros_like(mask)
        center, end_point = random.integers(0, size, (2, 2)).tolist()
        width, height = random.integers(size // 6, size // 2, 2).tolist()
        if label == 1:
            cv2.circle(shape, center, width // 2, 1, cv2.FILLED)
        elif label == 2:
            corners = cv2.boxPoints((center, (width, height), random.uniform(0, 90)))
            cv2.fillPoly(shape, [corners.astype(np.int32)], 1)
        else:
            cv2.line(shape, center, end_point, 1, int(random.integers(2, 5)))
        image[shape > 0] = _draw_texture(label, size, random)[shape > 0]
        mask[shape > 0] = label
    return image.clip(0, 255).astype(np.uint8), mask


def write_scenes(root: Path, train: int = 400, val: int = 50, size: int = 128) -> Path:
    """Write ``train`` and ``val`` scenes as a data directory, and return ``root``."""
    random = np.random.default_rng(0)
    for split, count in (('train', train), ('val', val)):
        for index in range(count):
            image, mask = draw_scene(random, size)
            write_image(root / 'images' / split / f'{index:04}.png', image)
            write_image(root / 'annotations' / split / f'{index:04}.png', mask)
    (root / 'classes.txt').write_text(LABELS.to_text())
    return root
