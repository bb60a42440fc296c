"""Polygons, objects and videos; ranks; continuing after an interruption."""

import csv
import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

from spformer_mm.apis.prediction import predict_files
from spformer_mm.apis.prediction_formats import FORMATS
from spformer_mm.apis.predictor import Predictor
from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.errors import UserError
from spformer_mm.fileio.encoding import write_image
from spformer_mm.fileio.video import VideoReader
from spformer_mm.indexing.index import index_dataset

from ..support import find_free_port, read_mask_values, run

SCENES = [draw_scene(np.random.default_rng(seed))[0][: 128 - 8 * seed] for seed in range(5)]
COCO_PATH = 'out/coco/annotations/instances_default.json'


@pytest.fixture(scope='module')
def predictor(trained):
    return Predictor(trained[1])


def write_inputs():
    for index, scene in enumerate(SCENES):
        write_image(Path(f'in/{"sub/" * (index % 2)}{index // 2}.png'), scene)


def write_video(path, frame_count):
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*'MJPG'), 12, (64, 48))
    for index in range(frame_count):
        writer.write(SCENES[0][40:88, 3 * index : 3 * index + 64])
    writer.release()
    return [frame for frame, _ in VideoReader(Path(path)).iter_frames()]


def read_results(directory):
    files = (path for path in Path(directory).rglob('[!.]*') if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text('utf-8-sig').splitlines()))


def test_polygons_read_back_as_predicted_classes(trained, predictor):
    write_inputs()
    for orientation in (3, 6):
        photo = Image.fromarray(
            draw_scene(np.random.default_rng(orientation + 9))[0][:100, :, ::-1]
        )
        photo.getexif()[274] = orientation
        photo.save(f'in/rotated{orientation}.jpg', exif=photo.getexif())
    assert run('predict', trained[1], 'in', '--format', 'coco', 'labelme', 'yolo') == 0
    assert sorted(os.listdir('predictions'))[1:] == ['coco', 'labelme', 'overlays', 'yolo']
    for name in ('coco', 'labelme', 'yolo'):
        index = index_dataset(f'predictions/{name}')
        samples, labels = [s for split in index.samples.values() for s in split], index.meta.labels
        assert len(samples) == 7
        for sample in samples:
            actual = np.array(labels.classes)[sample.read_labels(labels)]
            expected = np.array(predictor.classes)[predictor.segment(sample.image)]
            assert (actual == expected).mean() > 0.99, sample.image


def test_background_has_no_polygons_or_objects(trained):
    predictor = Predictor(trained[1])
    predictor.classes = ['background', 'no', '=cmd', 'é: "x"']
    write_image(Path('=a.png'), SCENES[0])
    predict_files(predictor, ['=a.png'], 'out', formats=FORMATS)
    mask, dataset = predictor.segment('=a.png'), COCO(COCO_PATH)
    assert [category['name'] for category in dataset.cats.values()] == predictor.classes[1:]
    actual = sum(dataset.annToMask(a) * a['category_id'] for a in dataset.anns.values())
    assert (actual == mask).mean() > 0.99
    assert index_dataset('out/yolo', ['train']).meta.classes == tuple(predictor.classes)
    rows, objects = read_rows('out/objects.csv'), predictor.find_objects('=a.png')
    assert sum(item.area for item in objects) == np.count_nonzero(mask) > 0
    assert [list(row.values()) for row in rows] == [
        ["'=a.png", '', item.class_name.replace('=', "'="), *map(str, item[1:])] for item in objects
    ]


def test_invalid_formats_are_rejected(predictor, trained_classifier):
    with pytest.raises(UserError, match="got 'coco'"):
        predict_files(predictor, ['in'], 'out', formats='coco')
    with pytest.raises(UserError, match='--format needs a segmentor'):
        predict_files(Predictor(trained_classifier), ['in'], 'out', formats=['coco'])


def test_video_gives_overlay_and_requested_frames(predictor, trained_classifier):
    frames = write_video('clip.avi', 11)
    Path('broken.mp4').write_bytes(b'junk')
    summary = predict_files(predictor, ['broken.mp4', 'clip.avi'], 'plain')
    assert summary.failures == ['broken.mp4: not a video, or damaged']
    assert list(read_results('plain')) == ['overlays/clip.mp4']
    video = VideoReader(Path('plain/overlays/clip.mp4'))
    overlays, masks = (
        [frame[:48, :64] for frame, _ in video.iter_frames()],
        predictor.segment(frames),
    )
    expected = np.array(frames) / 2 + np.array(predictor.palette)[masks, ::-1] / 2
    assert video.frame_rate == 12 and np.abs(overlays - expected).mean((1, 2, 3)).max() < 8

    predict_files(predictor, ['clip.avi'], 'out', formats=['masks', 'coco', 'objects'])
    names = [f'clip/clip_{index:06}' for index in range(11)]
    np.testing.assert_array_equal([read_mask_values(f'out/masks/{n}.png') for n in names], masks)
    images = json.loads(Path(COCO_PATH).read_text())['images']
    assert [image['file_name'] for image in images] == [f'{name}.jpg' for name in names]
    assert (
        np.abs(cv2.imread(f'out/coco/images/default/{names[5]}.jpg') - 1.0 * frames[5]).mean() < 3
    )
    assert {int(row['frame']) for row in read_rows('out/objects.csv')} == set(range(11))
    summary = predict_files(Predictor(trained_classifier), ['clip.avi'], 'classified')
    assert list(summary.top_classes) == [f'clip.avi#{index}' for index in range(11)]


def test_video_frames_do_not_replace_results_of_images(predictor):
    write_image(Path('in/clip/clip_000000.png'), SCENES[0])
    write_video('in/clip.avi', 1)
    predict_files(predictor, ['in'], 'out', formats=['masks'])
    expected = {'clip/clip_000000.png', 'clip.avi/clip.avi_000000.png'}
    assert set(read_results('out/masks')) == expected


def test_interrupted_run_continues(predictor, monkeypatch):
    write_inputs(), write_video('in/1a.avi', 3)
    options, sizes, segment = dict(formats=FORMATS, confidence=True), [], Predictor.segment

    def segment_until_limit(self, images, *arguments):
        images = list(images)
        if len(sizes) >= limit:
            raise KeyboardInterrupt
        sizes.extend(len(image) for image in images)
        return segment(self, iter(images), *arguments)

    monkeypatch.setattr(Predictor, 'segment', segment_until_limit)
    limit = 7
    with pytest.raises(KeyboardInterrupt):
        predict_files(predictor, ['in'], 'out', **options)
    assert sizes == [128, 112, 48, 48, 48, 96, 120]
    Path('out/masks/1.png').unlink()
    write_image(Path('in/2.png'), SCENES[0][:30])
    (journal,) = Path('out').glob('.*progress*/*.jsonl')
    journal.write_bytes(journal.read_bytes() + b'\n["commit", "in/sub/1.png')
    limit = 100
    summary = predict_files(predictor, ['in'], 'out', **options)
    assert sizes[7:] == [112, 30, 104]
    assert (summary.resumed_count, summary.written_count) == (3, 6)
    predict_files(predictor, ['in'], 'expected', **options)
    assert read_results('out') == read_results('expected') and not journal.parent.exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason='a forked process cannot use CUDA')
@pytest.mark.filterwarnings('ignore:.*use of fork')
def test_ranks_divide_files(trained):
    write_inputs()
    shutil.copy(trained[0], 'in/0a.png')  # It is no image, and falls to rank 1.
    arguments, port = ('predict', trained[1], 'in', '--format', *FORMATS), find_free_port()

    def run_rank(rank):
        torch.set_num_threads(1)
        os.environ.update(MASTER_ADDR='127.0.0.1', MASTER_PORT=port, TORCHELASTIC_RUN_ID='test')
        os.environ.update(RANK=str(rank), WORLD_SIZE='2')
        paths, read = [], Predictor.read
        Predictor.read = lambda self, image, *rest: paths.append(image) or read(self, image, *rest)
        status = run(*arguments, '--out', 'out')
        Path(f'{rank}.txt').write_text(' '.join(str(p) for p in paths if isinstance(p, Path)))
        sys.exit(status)

    context = multiprocessing.get_context('fork')
    processes = [context.Process(target=run_rank, args=[rank], daemon=True) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [1, 0]
    assert Path('0.txt').read_text() == 'in/0.png in/1.png in/sub/0.png'
    assert Path('1.txt').read_text() == 'in/0a.png in/2.png in/sub/1.png'
    assert run(*arguments, '--out', 'expected') == 1
    assert read_results('out') == read_results('expected')
