"""The time of ``predict``, ``Predictor`` and the exported runner, over their bare forward passes.

Each ratio is a job's time over the time that the same run spent inside the model. A ratio of wall
times needs an idle machine; the ratio of CPU times shows the work that other cores must absorb.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from spformer_mm.apis.export import export_model
from spformer_mm.apis.prediction import predict_files
from spformer_mm.apis.prediction_formats import FORMATS
from spformer_mm.apis.predictor import Predictor
from spformer_mm.export import onnx_runner
from spformer_mm.fileio.images import is_image, list_files
from spformer_mm.fileio.video import VideoReader, VideoWriter, is_video

from .commands import measure_command
from .timing import print_table

CASES = ('images', 'large', 'video')
JOBS = (*FORMATS, 'all', 'Predictor', 'runner', 'command')


class TimedFunction:
    """Accumulates the wall and CPU seconds of the calls to ``function``."""

    def __init__(self, function: Callable) -> None:
        self.function, self.seconds = function, np.zeros(2)

    def __call__(self, *args: Any) -> Any:
        start = np.array([time.perf_counter(), time.thread_time()])
        result = self.function(*args)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.seconds += np.array([time.perf_counter(), time.thread_time()]) - start
        return result


def write_case(case: str, arguments: argparse.Namespace, directory: Path) -> list[Path]:
    """Write the case's inputs, made from the photos in ``arguments.photos``."""
    paths = [path for path in list_files(arguments.photos) if is_image(path)][:100]
    photos: list = [cv2.imread(str(path)) for path in paths]
    directory.mkdir()
    if case == 'images':
        for index in range(arguments.images):
            image = cv2.resize(photos[index % len(photos)], (arguments.side, arguments.side))
            cv2.imwrite(str(directory / f'{index:04}.jpg'), image)
    elif case == 'large':
        side, (height, width) = round(1000 * arguments.megapixels**0.5), photos[0].shape[:2]
        mosaic = np.empty((side, side, 3), np.uint8)
        for index, (y, x) in enumerate(np.ndindex(-(-side // height), -(-side // width))):
            tile = mosaic[y * height : (y + 1) * height, x * width : (x + 1) * width]
            photo = cv2.resize(photos[index % len(photos)], (width, height))
            tile[:] = photo[: tile.shape[0], : tile.shape[1]]
        cv2.imwrite(str(directory / 'large.jpg'), mosaic)
    else:
        writer = VideoWriter(directory / 'video.mp4', 25)
        for index in range(arguments.frames):
            writer.write_frame(cv2.resize(photos[index % len(photos)], photos[0].shape[1::-1]))
        list(writer.finish_file())
    return list_files(directory)


def read_inputs(paths: list[Path]) -> Any:
    if is_video(paths[0]):
        return (frame for frame, _ in VideoReader(paths[0]).iter_frames())
    return paths


def run_runner(runner: onnx_runner.Model, paths: list[Path]) -> None:
    for image in read_inputs(paths):
        runner.encode_mask(runner.segment(image if isinstance(image, Path) else image[..., ::-1]))


def measure_job(job: Callable[[], object], model: TimedFunction) -> list:
    """Return the job's seconds, its wall time over the model's, and the same for CPU time."""
    model.seconds[:], start = 0, np.array([time.perf_counter(), time.process_time()])
    with contextlib.redirect_stderr(io.StringIO()):
        job()
    seconds = np.array([time.perf_counter(), time.process_time()]) - start
    wall_ratio, cpu_ratio = (seconds / model.seconds).tolist()
    # thread_time misses the model's own worker threads.
    return [float(seconds[0]), wall_ratio, cpu_ratio if torch.get_num_threads() == 1 else '']


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('model', help='a segmentor')
    parser.add_argument('photos', type=Path, help='a directory of images that suit the model')
    parser.add_argument('--cases', nargs='+', choices=CASES, default=CASES)
    parser.add_argument('--jobs', nargs='+', choices=JOBS, default=JOBS)
    parser.add_argument('--images', type=int, default=1000, help='the number of small images')
    parser.add_argument('--side', type=int, default=224, help='the side length of a small image')
    parser.add_argument('--megapixels', type=float, default=100, help='of the large image')
    parser.add_argument('--frames', type=int, default=300, help="at the first photo's size")
    parser.add_argument('--onnx', type=Path, help="the model's export, if it exists")
    parser.add_argument('--device')
    arguments, rows = parser.parse_args(), []
    predictor = Predictor(arguments.model, device=arguments.device)
    predictor.model._forward = forward = TimedFunction(predictor.model._forward)
    predictor.segment(np.zeros((64, 64, 3), np.uint8))
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        if 'runner' in arguments.jobs:
            path = arguments.onnx or export_model(arguments.model, [root / 'model.onnx'])[0].path
            runner: Any = onnx_runner.Model(path)
            runner._run = TimedFunction(runner._run)
        for case in arguments.cases:
            paths = write_case(case, arguments, root / case)
            for job in arguments.jobs:
                out = root / f'{case}_{job}'
                if job == 'command':  # A new process, so this includes the start-up.
                    device = ['--device', arguments.device] * bool(arguments.device)
                    command = ('predict', arguments.model, root / case, '--out', out, *device)
                    result = [measure_command(*command)[0], '', '']
                elif job == 'runner':
                    result = [*measure_job(partial(run_runner, runner, paths), runner._run)[:2], '']
                elif job == 'Predictor':
                    masks = map(len, iter_masks(predictor, paths))
                    result = measure_job(partial(sum, masks), forward)
                else:
                    formats = FORMATS if job == 'all' else [job]
                    call = partial(predict_files, predictor, paths, out, formats=formats)
                    result = measure_job(call, forward)
                rows.append([case, job, *result])
    print_table('Prediction', ['Input', 'Job', 'Seconds', 'Wall ratio', 'CPU ratio'], rows)


def iter_masks(predictor: Predictor, paths: list[Path]) -> Any:
    yield from predictor.segment(read_inputs(paths))


if __name__ == '__main__':
    main()
