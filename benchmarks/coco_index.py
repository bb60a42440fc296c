"""Time the indexing of a synthetic COCO dataset of the real size: 100,000 images."""

import argparse
import json
import os
import resource
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from spformer_mm.indexing.formats import select_candidate
from spformer_mm.indexing.formats.file_index import FileIndex

from .commands import measure_process
from .timing import print_table

OBJECTS, CORNERS, SIZE, VAL_PERIOD = 7, 32, (480, 640), 20


def write_coco(root: Path, images: int) -> Path:
    """Stream the annotations to disk, so that they do not count toward the peak memory."""
    random = np.random.default_rng(0)
    (root / 'train').mkdir(parents=True)
    (root / 'val').mkdir()
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    with open(path := root / 'instances_train.json', 'w') as stream:
        stream.write('{"annotations": [')
        for n in range(images * OBJECTS):
            center, radius = random.uniform(100, 380, 2), random.uniform(5, 100)
            annotation = {
                'id': n,
                'image_id': n // OBJECTS,
                'category_id': n % 80,
                'iscrowd': 0,
                'area': np.pi * radius**2,
                'bbox': np.round([*center - radius, 2 * radius, 2 * radius], 2).tolist(),
                'segmentation': [(center + radius * circle).round(2).ravel().tolist()],
            }
            stream.write(',' * bool(n) + json.dumps(annotation))
        image_entries = [
            {'id': n, 'file_name': f'{n}.jpg', 'height': SIZE[0], 'width': SIZE[1]}
            for n in range(images)
        ]
        categories = [{'id': n, 'name': f'thing {n}'} for n in range(80)]
        stream.write(
            f'], "images": {json.dumps(image_entries)}, "categories": {json.dumps(categories)}}}'
        )
    val_entries = image_entries[::VAL_PERIOD]
    val_annotations = [annotation | {'id': e['id'], 'image_id': e['id']} for e in val_entries]
    val = {'images': val_entries, 'annotations': val_annotations, 'categories': categories}
    (root / 'instances_val.json').write_text(json.dumps(val))
    # The images must be distinct, or the search for copies would have nothing to do.
    for split, entries in (('train', image_entries), ('val', val_entries)):
        for entry in entries:
            image = cv2.resize(random.integers(0, 256, (6, 8, 3), np.uint8), SIZE[::-1])
            cv2.imwrite(
                str(root / split / entry['file_name']), image, [cv2.IMWRITE_JPEG_QUALITY, 75]
            )
    return path


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--images', type=int, default=100_000)
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as directory:
        os.environ['XDG_CACHE_HOME'] = directory
        file = write_coco(data := Path(directory, 'coco'), count)
        table = [
            [f'check-data, {r}', *measure_process('check-data', data)] for r in ('first', 'again')
        ]
        start = time.perf_counter()
        assert len(select_candidate(FileIndex(data)).samples) > count
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        table.insert(0, ['the index alone', time.perf_counter() - start, peak])
        title = f'{count} images, {file.stat().st_size / 1e6:.0f} MB of JSON'
    print_table(title, ['', 'seconds', 'peak memory, GB'], table)
