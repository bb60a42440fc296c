"""A legend of class names and colors below an image. Images are BGR; colors are RGB."""

from collections.abc import Sequence
from functools import cache

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_LINE_HEIGHT, _SWATCH, _MAX_NAME_LENGTH = 22, 14, 48
_MIN_WIDTH, _SCREEN_WIDTH = 160, 900

Entries = Sequence[tuple[str, Sequence[int] | None]]


@cache
def load_font() -> ImageFont.FreeTypeFont:
    """Return DejaVu Sans; OpenCV's and Pillow's default fonts lack most non-ASCII glyphs."""
    return ImageFont.truetype(f'{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf', 14)


def format_label(text: str, max_length: int) -> str:
    text = ' '.join(text.encode(errors='replace').decode().split())
    return text if len(text) <= max_length else f'{text[: max_length - 1]}…'


def _draw_legend(entries: Entries, width: int) -> np.ndarray:
    """Draw each entry's color swatch and name, wrapping lines at ``width`` pixels."""
    layout, x, y = [], 4, 4
    for name, color in entries:
        text = format_label(name, _MAX_NAME_LENGTH)
        indent = 0 if color is None else _SWATCH + 5
        length = indent + round(load_font().getlength(text))
        if x > 4 and x + length > width:
            x, y = 4, y + _LINE_HEIGHT
        layout.append((x, y, indent, text, color))
        x += length + 16
    strip = Image.new('RGB', (width, y + _LINE_HEIGHT), 'white')
    draw = ImageDraw.Draw(strip)
    for x, y, indent, text, color in layout:
        if color is not None:
            draw.rectangle((x, y + 1, x + _SWATCH, y + 1 + _SWATCH), tuple(color), 'black')
        draw.text((x + indent, y), text, 'black', load_font())
    return np.asarray(strip)[..., ::-1]


def add_legend(image: np.ndarray, entries: Entries, enlarge: bool = False) -> np.ndarray:
    """Append a legend. ``enlarge`` scales it with a large image, to stay readable on a screen."""
    height, width = image.shape[:2]
    if width < _MIN_WIDTH:
        image = np.pad(image, ((0, 0), (0, _MIN_WIDTH - width), (0, 0)), constant_values=255)
    width = image.shape[1]
    zoom = max(min(width, 2 * height) / _SCREEN_WIDTH, 1) if enlarge else 1
    strip = _draw_legend(entries, round(width / zoom))
    return np.vstack([image, cv2.resize(strip, (width, round(len(strip) * zoom)))])
