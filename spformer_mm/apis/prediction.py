"""Writing the predictions for many files, on one or several ranks."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist
from tqdm import tqdm

from spformer_mm.errors import UserError
from spformer_mm.fileio.images import is_image
from spformer_mm.fileio.journal import Journal, JournalEntry
from spformer_mm.fileio.outputs import Outputs, compute_digest
from spformer_mm.fileio.video import is_video

from .frame_writer import FrameWriter
from .frames import predict_frames
from .inputs import Inputs, find_inputs
from .prediction_formats import FORMATS, ClassificationEncoder, SegmentationEncoder
from .predictor import Predictor

CONFIDENCE_RANKING, _TOP_CLASSES = 'least_certain.json', 'predictions.json'
_RANK_TIMEOUT = timedelta(days=7)  # A rank may wait for another's long video.


@dataclass
class PredictionSummary:
    """The result of ``predict_files``. Keys are image paths, or ``'PATH#INDEX'`` for frames."""

    image_count: int  # A video counts as one, here and below.
    failures: list[str]  # One message for each input or image that was skipped.
    rank: int = 0  # Only rank 0 has the fields below.
    written_count: int = 0
    resumed_count: int = 0  # The part of ``written_count`` that an interrupted run wrote.
    has_masks: bool = False
    top_classes: dict[str, list[dict]] = field(default_factory=dict)  # Of a classifier.
    confidences: dict[str, float] = field(default_factory=dict)  # Ascending, if requested.


def predict_files(
    predictor: Predictor,
    inputs: Inputs,
    output_directory: str | Path,
    *,
    formats: Collection[str] | None = None,
    confidence: bool = False,
    top_k: int = 5,
    overwrite: bool = False,
    distributed: bool = False,
) -> PredictionSummary:
    """Predict on images, videos, directories and glob patterns, as ``spformer-mm predict`` does.

    A segmentor writes overlays and ``formats``. A classifier writes each image's ``top_k`` classes
    to ``predictions.json``. After an interruption, the same call continues where it stopped.

    Args:
        formats: Some of masks, coco, labelme, yolo and objects. The default is masks for images.
        confidence: Also write ``least_certain.json`` and a segmentor's ``confidence/NAME.png``.
        overwrite: Replace files that spformer-mm did not write, and another model's results.
        distributed: Divide the files among the ranks of torchrun, which must all make this call.
    """
    if formats is not None and not set(formats) <= set(FORMATS):
        raise UserError(f'formats must be a list of {", ".join(FORMATS)}; got {formats!r}')
    if formats and predictor.is_classifier:
        raise UserError(f'--format needs a segmentor; {predictor.config.filename} is a classifier')
    directory, fingerprint = Path(output_directory), predictor.fingerprint
    names, failures = find_inputs(inputs, directory, lambda path: is_image(path) or is_video(path))
    encoder: SegmentationEncoder | ClassificationEncoder
    if predictor.is_classifier:
        encoder, filenames = ClassificationEncoder(predictor, top_k), [_TOP_CLASSES]
    else:
        encoder = SegmentationEncoder(predictor, names, formats, confidence)
        filenames = list(encoder.dataset_files.values())
    filenames += [CONFIDENCE_RANKING] * confidence
    filenames += [name for path in names for name in encoder.list_files(path).values()]
    paths = [directory / name for name in filenames]
    outputs = Outputs(directory, paths, names, overwrite, ('predict', fingerprint))

    settings = [fingerprint, predictor.config.to_dict(), len(predictor.tta_pipelines)]
    settings += [formats and sorted(formats), confidence, top_k, [*map(str, inputs)]]
    job_id = hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest()[:16]
    keys = {path: _build_input_key(path, name) for path, name in names.items()}
    with _join_ranks(distributed) as (rank, world_size):
        journal = Journal(directory / f'.spformer-mm-progress-{job_id}', rank)
        entries = journal.read_entries()
        remaining = [path for path in names if not _is_intact(entries.get(keys[path]), directory)]
        if distributed:  # Also a barrier: every rank has checked the directory before any writes.
            dist.broadcast_object_list(shared := [remaining])
            remaining = shared[0]
            dist.barrier()
        writer, rank_paths = (
            FrameWriter(encoder, outputs, journal, keys),
            remaining[rank::world_size],
        )
        with closing(predict_frames(predictor, rank_paths, encoder.predict)) as frames:
            total = None if any(map(is_video, rank_paths)) else len(rank_paths)
            writer.write_frames(tqdm(frames, 'Predicting', total, unit='image', disable=rank > 0))
        gathered: list[Any] = [writer.failures] * world_size
        if distributed:
            dist.all_gather_object(gathered, writer.failures)
    errors = {path: message for part in gathered for path, message in part.items()}
    summary = PredictionSummary(len(names), failures + [errors[p] for p in sorted(errors)], rank)
    if rank:
        return summary
    entries = journal.read_entries()
    finished = [entries[keys[path]] for path in names if path not in errors]
    summary.written_count, summary.resumed_count = len(finished), len(names) - len(remaining)
    if finished:
        _write_summaries(summary, finished, encoder, outputs, confidence)
        outputs.remove_stale_outputs()
    journal.remove()
    return summary


@contextmanager
def _join_ranks(distributed: bool) -> Iterator[tuple[int, int]]:
    """Yield the rank and the world size. No tensor is exchanged, so gloo suits any device."""
    owns_group = distributed and not dist.is_initialized()
    if owns_group:
        dist.init_process_group('gloo', timeout=_RANK_TIMEOUT)
    try:
        yield (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
    finally:
        if owns_group:
            dist.destroy_process_group()


def _build_input_key(path: Path, name: Path) -> str:
    """Return a key that changes when the input is modified, or gets another output name."""
    stat_result = os.stat(path) if path.exists() else path.lstat()
    return f'{path}:{name}:{stat_result.st_size}:{stat_result.st_mtime_ns}'


def _is_intact(entry: JournalEntry | None, directory: Path) -> bool:
    return entry is not None and all(
        (directory / name).is_file() and compute_digest(directory / name) == digest
        for record in entry.iter_records()
        for name, digest in record['files'].items()
    )


def _write_summaries(
    summary: PredictionSummary,
    entries: list[JournalEntry],
    encoder: SegmentationEncoder | ClassificationEncoder,
    outputs: Outputs,
    confidence: bool,
) -> None:
    """Fill ``summary`` from the journal's ``entries``, and write the files for all inputs."""

    def iter_records() -> Iterator[dict]:
        return (record for entry in entries for record in entry.iter_records())

    confidences = {}
    for record in iter_records():
        key = record['source'] + ('' if record['frame'] is None else f'#{record["frame"]}')
        summary.has_masks |= any(name.startswith('masks/') for name in record['files'])
        if 'top_classes' in record:
            summary.top_classes[key] = record['top_classes']
        if confidence:
            confidences[key] = record['confidence']
    summary.confidences = dict(sorted(confidences.items(), key=lambda item: item[1]))
    tables = {_TOP_CLASSES: summary.top_classes, CONFIDENCE_RANKING: summary.confidences}
    files: dict = {
        name: json.dumps(table, indent=1).encode() for name, table in tables.items() if table
    }
    if isinstance(encoder, SegmentationEncoder):
        files |= encoder.encode_dataset_files(iter_records)
    for name, content in files.items():
        outputs.write(outputs.directory / name, content)
