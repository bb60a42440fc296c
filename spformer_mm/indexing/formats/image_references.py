"""Matching of the image paths in an annotation file with the files in the data directory."""

from collections.abc import Sequence

from spformer_mm.indexing.rasterization import VectorAnnotation

from .candidate import Candidate, Sample
from .file_index import File, FileIndex, count_common_suffix, find_common_prefix, select_best
from .names import count_mask_words, get_stem, infer_split, is_other_directory

# The parts of an image's path as the file gives it, and the image's annotation.
Reference = tuple[tuple[str, ...], VectorAnnotation]


def add_referenced_samples(
    candidate: Candidate,
    file_index: FileIndex,
    file: File,
    references: Sequence[Reference],
    origin: str,
    split: str | None = None,
) -> None:
    """Add a sample to ``candidate`` for each of ``references`` in ``file`` whose image exists."""
    file_split = file.stem if file.stem in file_index.custom_splits else infer_split(file.stem)
    split = split or file_split or file_index.get_split(file.directory)
    referenced_paths = {parts for parts, _ in references}
    referenced_names = {name for parts in referenced_paths for name in parts[:-1]}
    sample_count = len(candidate.samples)
    for parts, annotation in references:
        images = file_index.images_by_stem.get(get_stem(parts[-1]), [])
        if len(parts) > 1:
            names = file_index.image_directory_names, referenced_names
            images = [i for i in images if not is_other_directory(i.directory, parts[:-1], *names)]
        if len(images) > 1 or (images and split):
            images = _select_images(file_index, images, parts, file, split)
        if len(images) > 1:  # 'a.png' does not mean sub/a.png if the file also lists that path.
            images = [
                i for i in images if not _has_longer_reference(i, len(parts), referenced_paths)
            ] or images
        if len(images) != 1:
            reference = f'{file.path}: {"/".join(parts)}'
            if not images:
                candidate.unmatched_annotations.append(reference)
                continue
            candidate.errors.append(f'{reference} matches {images[0].path} and {images[1].path}')
        sample_split = split or file_index.get_split(images[0].directory)
        candidate.samples.append(Sample(images[0].path, annotation, sample_split, origin))
    if references and len(candidate.samples) == sample_count:
        candidate.unclaimed.append(
            f'{file.path}: none of its images, such as {"/".join(references[0][0])!r}, exists'
        )


def _has_longer_reference(image: File, length: int, referenced_paths: set[tuple[str, ...]]) -> bool:
    return any(
        image.parts[start:] in referenced_paths for start in range(len(image.parts) - length)
    )


def _select_images(
    file_index: FileIndex, images: list[File], parts: tuple[str, ...], file: File, split: str | None
) -> list[File]:
    if len(images) == 1:
        # A match in another split is a different image, if this split has its own directory.
        is_other_split = file_index.get_split(images[0].directory) not in (None, split)
        has_same_parent = count_common_suffix(images[0].parts, parts) > 1
        is_different = is_other_split and not has_same_parent and split in file_index.image_splits
        return [] if is_different else images
    scores = [
        (
            count_common_suffix(image.parts, parts),
            file_index.get_split(image.directory) == split,
            -count_mask_words(image.directory),
            len(find_common_prefix([image.directory, file.directory])),
            image.parts[-1] == parts[-1],
        )
        for image in images
    ]
    return select_best(images, scores)
