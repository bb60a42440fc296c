"""Digests that identify the content of an image: a fingerprint, a thumbnail and a signature."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from imagecodecs import deflate_adler32, deflate_crc32

# Part of the scan cache's file name. Increment it when ``summarize_content`` changes.
CONTENT_VERSION = 1
THUMBNAIL_SIDE, _SAMPLED_SIDE = 16, 256
# A gray thumbnail, followed by the mean red, green and blue.
_THUMBNAIL_BYTES = THUMBNAIL_SIDE**2 + 3
# Checkpoints store signatures, so these constants are part of the checkpoint format.
_FREQUENCY_COUNT, _QUANTIZATION_GAIN, _COLOR_WEIGHT = 5, 22, 0.25
SIGNATURE_BYTES = 3 + _FREQUENCY_COUNT**2 - 1
# Stands for an image that was not scanned.
EMPTY_SUMMARY = {'fingerprint': '', 'thumbnail': b64encode(bytes(_THUMBNAIL_BYTES)).decode()}


def summarize_content(values: np.ndarray) -> dict[str, str]:
    """Return the exact fingerprint and the base64 thumbnail of the ``[H,W,C]`` pixels."""
    # OpenCV's pixels are BGR, so reversing the bands saves a copy.
    pixels = np.ascontiguousarray(values[..., ::-1])
    content: Any = pixels.view(np.uint8).ravel().data
    fingerprint = f'{deflate_crc32(content):08x}{deflate_adler32(content):08x}'
    gray, color = _compute_thumbnail(pixels)
    thumbnail = gray.tobytes() + color.tobytes()
    if gray.max() - gray.min() < 4:
        # Uniform thumbnails cannot be told apart, so such an image matches only exact copies.
        thumbnail = hashlib.shake_128(fingerprint.encode()).digest(_THUMBNAIL_BYTES)
    return {'fingerprint': fingerprint, 'thumbnail': b64encode(thumbnail).decode()}


def _compute_thumbnail(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``[16,16]`` gray levels and the ``[3]`` mean color of BGR pixels, as uint8."""
    shape = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        # Area resizing is several times faster by an integer factor.
        sampled = cv2.resize(pixels, (_SAMPLED_SIDE, _SAMPLED_SIDE))
        small = cv2.resize(sampled, shape, interpolation=cv2.INTER_AREA)
        small = small if small.ndim == 3 else cv2.cvtColor(small, cv2.COLOR_GRAY2BGR)
        return cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), np.rint(cv2.mean(small)[2::-1]).astype('u1')
    cells = cv2.resize(average_bands(pixels), shape, interpolation=cv2.INTER_AREA)
    # Ranks do not depend on the unit, and a nodata value cannot dominate them.
    return np.searchsorted(np.sort(cells, None), cells).astype(np.uint8), np.zeros(3, np.uint8)


def average_bands(pixels: np.ndarray) -> np.ndarray:
    """Return the ``[H,W]`` float32 mean of ``[H,W,C]`` pixels, with 0 where it is not finite."""
    with np.errstate(all='ignore'):
        return np.nan_to_num(pixels.mean(2, dtype=np.float32), posinf=0, neginf=0)


def decode_thumbnails(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``[N,16,16]`` gray levels and the ``[N,3]`` mean colors, as uint8."""
    rows = np.frombuffer(b''.join(map(b64decode, texts)), np.uint8).reshape(-1, _THUMBNAIL_BYTES)
    return rows[:, :-3].reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE), rows[:, -3:]


def compute_signatures(thumbnails: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Return ``[N,27]`` uint8: the mean color and the magnitudes of 24 low DCT frequencies.

    Without their signs, and sorted within each transposed pair, the coefficients are invariant to
    flips and quarter turns, and the image cannot be reconstructed from them.
    """
    angles = np.pi * (np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE
    basis = np.cos(np.arange(_FREQUENCY_COUNT)[:, None] * angles)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    projection = (np.kron(basis, basis).T / THUMBNAIL_SIDE).astype(np.float32)
    magnitudes = np.abs(thumbnails.reshape(-1, THUMBNAIL_SIDE**2) @ projection)
    rows, columns = np.divmod(np.arange(_FREQUENCY_COUNT**2), _FREQUENCY_COUNT)
    transposed = magnitudes[:, columns * _FREQUENCY_COUNT + rows]
    magnitudes = np.where(
        rows < columns, np.maximum(magnitudes, transposed), np.minimum(magnitudes, transposed)
    )
    by_frequency = np.argsort(rows + columns, kind='stable')[1:]
    levels = np.rint(np.sqrt(magnitudes[:, by_frequency]) * _QUANTIZATION_GAIN)
    return np.hstack([colors, levels.astype(np.uint8)])


def dequantize_signatures(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``[N,27]`` features and the ``[N]`` contrast of each image, both in gray levels."""
    magnitudes = (signatures[:, 3:] / np.float32(_QUANTIZATION_GAIN)) ** 2
    features = np.hstack([signatures[:, :3] * np.float32(_COLOR_WEIGHT), magnitudes])
    return features, np.linalg.norm(magnitudes, axis=1)
