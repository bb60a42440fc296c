"""Encoding polygons as COCO, LabelMe and YOLO annotations. ``classes`` maps labels to names."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np
import yaml

from .polygons import Polygon


def encode_labelme(
    polygons: Sequence[Polygon], classes: dict[int, str], filename: str, size: Sequence[int]
) -> bytes:
    """Return the JSON file for the image ``filename`` beside it, of height and width ``size``."""
    defaults: dict = {'group_id': None, 'shape_type': 'polygon', 'flags': {}}
    shapes = [
        {'label': classes[p.label], 'points': p.points.tolist(), **defaults} for p in polygons
    ]
    image = {
        'imagePath': filename,
        'imageData': None,
        'imageHeight': size[0],
        'imageWidth': size[1],
    }
    return json.dumps({'version': '5.0.0', 'flags': {}, 'shapes': shapes, **image}).encode()


def encode_yolo(polygons: Sequence[Polygon], classes: dict[int, str], size: Sequence[int]) -> bytes:
    """Return an image's label file. Its class ids count the entries of ``classes`` from 0."""
    ids, lines = {label: index for index, label in enumerate(classes)}, []
    for label, points in polygons:
        coordinates = (points / (size[1], size[0])).ravel().tolist()
        lines.append(f'{ids[label]}{" %.7f" * len(coordinates) % tuple(coordinates)}\n')
    return ''.join(lines).encode()


def encode_yolo_config(classes: dict[int, str]) -> bytes:
    content = {'train': 'images', 'val': 'images', 'names': dict(enumerate(classes.values()))}
    return yaml.safe_dump(content, encoding='utf-8', allow_unicode=True, sort_keys=False)


def build_coco_entry(
    polygons: Sequence[Polygon], classes: dict[int, str], filename: str, size: Sequence[int]
) -> dict:
    """Return an image's part of a COCO file, without the ids that ``iter_coco_chunks`` adds."""
    ids = {label: index for index, label in enumerate(classes, 1)}
    annotations = [
        {
            'category_id': ids[label],
            'segmentation': [points.ravel().tolist()],
            'area': cv2.contourArea(points.astype(np.float32)),
            'bbox': [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()],
            'iscrowd': 0,
        }
        for label, points in polygons
    ]
    image = {'file_name': filename, 'height': size[0], 'width': size[1]}
    return {'image': image, 'annotations': annotations}


def iter_coco_chunks(
    iter_entries: Callable[[], Iterable[dict]], classes: dict[int, str]
) -> Iterator[bytes]:
    """Yield a COCO file in chunks. ``iter_entries`` is called twice, to bound the memory."""
    annotations = (
        {'image_id': image_id, **annotation}
        for image_id, entry in enumerate(iter_entries(), 1)
        for annotation in entry['annotations']
    )
    tables = {
        'categories': ({'name': name, 'supercategory': ''} for name in classes.values()),
        'images': (entry['image'] for entry in iter_entries()),
        'annotations': annotations,
    }
    yield b'{"info": {}, "licenses": []'
    for name, rows in tables.items():
        yield f',\n"{name}": ['.encode()
        for row_id, row in enumerate(rows, 1):
            yield f'{"," * (row_id > 1)}\n{json.dumps({"id": row_id, **row})}'.encode()
        yield b']'
    yield b'}\n'
