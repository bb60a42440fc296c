"""Faster forms of mmseg's training augmentations, with the same distribution."""

import cv2
import numpy as np
from mmcv.image import rescale_size
from mmcv.transforms import BaseTransform, RandomFlip
from mmengine.registry import TRANSFORMS
from mmseg.datasets.transforms import PhotoMetricDistortion

from spformer_mm.indexing.bands import apply_by_band_group
from spformer_mm.indexing.masks import count_values


@TRANSFORMS.register_module()
class RandomScaleCrop(BaseTransform):
    """``RandomResize(keep_ratio=True)`` then ``RandomCrop``, resampling only the crop.

    Args:
        crop_size: Height and width.
        ratio_range: Bounds of the uniform random factor on the size.
        scale: The long and short side that a factor of 1 fits; by default, the image's own.
        cat_max_ratio: Try up to ten more crops while one class covers this fraction or more.
    """

    def __init__(
        self,
        crop_size: tuple[int, int],
        ratio_range: tuple[float, float] = (1.0, 1.0),
        scale: tuple[int, int] | None = None,
        cat_max_ratio: float = 1.0,
    ) -> None:
        self.crop_size = crop_size
        self.ratio_range = ratio_range
        self.scale = scale
        self.cat_max_ratio = cat_max_ratio

    def transform(self, results: dict) -> dict:
        low, high = self.ratio_range
        ratio = np.random.random_sample() * (high - low) + low
        size = np.array(results['img'].shape[:2])
        target = (int(self.scale[0] * ratio), int(self.scale[1] * ratio)) if self.scale else ratio
        scaled = np.maximum(rescale_size(tuple(size[::-1]), target)[::-1], 1)
        step, extent = size / scaled, np.minimum(scaled, self.crop_size)
        for retries_left in reversed(range(11)):
            corner = np.array([np.random.randint(0, margin + 1) for margin in scaled - extent])
            start, stop = corner * step, (corner + extent) * step
            if not retries_left or self._has_mixed_classes(results, start, stop):
                break

        origin = (corner + 0.5) * step - 0.5
        matrix = np.array([[step[1], 0, origin[1]], [0, step[0], origin[0]]])
        for key in ('img', *results.get('seg_fields', [])):
            interpolation = cv2.INTER_LINEAR if key == 'img' else cv2.INTER_NEAREST
            results[key] = apply_by_band_group(
                cv2.warpAffine,
                results[key],
                matrix,
                extent[::-1].tolist(),
                flags=interpolation | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
        results['img_shape'] = results['img'].shape[:2]
        results['scale_factor'] = (1 / step[1], 1 / step[0])
        return results

    def _has_mixed_classes(self, results: dict, start: np.ndarray, stop: np.ndarray) -> bool:
        if self.cat_max_ratio >= 1:
            return True
        (top, left), (bottom, right) = start.astype(int), np.ceil(stop).astype(int)
        # A regular sample of at least 128 x 128 labels estimates the fractions within 1%.
        stride = max(min(bottom - top, right - left) // 128, 1)
        counts = count_values(results['gt_seg_map'][top:bottom:stride, left:right:stride])
        counts.pop(results.get('ignore_index', 255), None)
        return len(counts) > 1 and max(counts.values()) < self.cat_max_ratio * sum(counts.values())


@TRANSFORMS.register_module()
class FastRandomFlip(RandomFlip):
    """``RandomFlip`` that leaves contiguous arrays, which every later step reads faster."""

    def _flip(self, results: dict) -> None:
        code = {'horizontal': 1, 'vertical': 0, 'diagonal': -1}[results['flip_direction']]
        for key in ('img', *results.get('seg_fields', [])):
            results[key] = apply_by_band_group(cv2.flip, results[key], code)


@TRANSFORMS.register_module()
class FastPhotoMetricDistortion(PhotoMetricDistortion):
    """mmseg's distortion, pixel for pixel, through look-up tables.

    Images that are not 8-bit color have no hue, and get the brightness and contrast alone.
    """

    _LEVELS = np.arange(256, dtype=np.uint8)

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        if img.dtype != np.uint8:
            return img * np.float32(alpha) + np.float32(beta)
        return apply_by_band_group(cv2.LUT, img, super().convert(self._LEVELS, alpha, beta))

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2) or not self._is_color(img):
            return img
        alpha = np.random.uniform(self.saturation_lower, self.saturation_upper)
        return self._map_hsv(img, 1, super().convert(self._LEVELS, alpha))

    def hue(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2) or not self._is_color(img):
            return img
        shift = np.random.randint(-self.hue_delta, self.hue_delta)
        return self._map_hsv(img, 0, ((np.arange(256) + shift) % 180).astype(np.uint8))

    @staticmethod
    def _is_color(img: np.ndarray) -> bool:
        return img.dtype == np.uint8 and img.shape[2:] == (3,)

    @staticmethod
    def _map_hsv(img: np.ndarray, channel: int, table: np.ndarray) -> np.ndarray:
        hsv = cv2.cvtColor(img, cv2.COLOR_BGR2HSV)
        cv2.insertChannel(cv2.LUT(cv2.extractChannel(hsv, channel), table), hsv, channel)
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


@TRANSFORMS.register_module()
class Rescale(BaseTransform):
    """Resize by one factor, without aliasing and for any number of bands."""

    def __init__(self, factor: float) -> None:
        self.factor = factor

    def transform(self, results: dict) -> dict:
        size = [max(round(side * self.factor), 1) for side in results['img'].shape[1::-1]]
        image_interpolation = cv2.INTER_AREA if self.factor < 1 else cv2.INTER_LINEAR
        for key in ('img', *results.get('seg_fields', [])):
            interpolation = image_interpolation if key == 'img' else cv2.INTER_NEAREST_EXACT
            results[key] = apply_by_band_group(
                cv2.resize, results[key], size, interpolation=interpolation
            )
        results['img_shape'] = results['img'].shape[:2]
        return results


@TRANSFORMS.register_module()
class RandomQuarterTurn(BaseTransform):
    """Rotate by 0, 90, 180 or 270 degrees, for images without a vertical prior."""

    def transform(self, results: dict) -> dict:
        rotation_count = np.random.randint(4)
        for key in ('img', *results.get('seg_fields', [])):
            results[key] = np.ascontiguousarray(np.rot90(results[key], rotation_count))
        results['img_shape'] = results['img'].shape[:2]
        return results
