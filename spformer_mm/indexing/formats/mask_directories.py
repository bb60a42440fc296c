"""Reader for mask files in parallel directories, or with names such as ``NAME_mask.png``."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from spformer_mm.fileio.images import IMAGE_SUFFIXES
from spformer_mm.indexing.masks import is_mask_like

from .candidate import Candidate, Sample
from .class_masks import read_class_masks
from .dataset_yaml import list_dataset_configs, list_mask_directory_names, read_splits
from .file_index import File, FileIndex, find_common_prefix, select_best, select_probes
from .names import (
    FILLER_WORDS,
    IMAGE_WORDS,
    MASK_WORDS,
    SPLIT_WORDS,
    count_mask_words,
    is_other_directory,
    split_words,
    strip_split_words,
)
from .split_lists import LegacyFileIndex

_ROLE = '|'.join(sorted(MASK_WORDS | IMAGE_WORDS | {'ground_truth'}, key=len, reverse=True))
_IMAGE_TYPE = '|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)
_AFFIXED = re.compile(
    rf'(?:(?P<before>{_ROLE})(?:[-_. ]+|(?=\d)))?(?P<core>.+?)(?:\.(?:{_IMAGE_TYPE}))?'
    rf'(?:(?:[-_. ]+|(?<=\d))(?P<after>{_ROLE})|_(?P<letter>[lm]))?',
    re.IGNORECASE | re.DOTALL,
)
_SIDECAR_SUFFIXES = ('.json', '.txt', '.xml', '.csv', '.npy', '.tfw', '.pgw', '.jgw', '.prj')


def read_candidate(file_index: FileIndex) -> Candidate:
    candidate = Candidate('masks', 'images with mask files')
    matcher = _Matcher(file_index, candidate)
    matcher.match_by_key(_strip_role)
    matcher.match_by_key(_get_match_key)
    matcher.match_by_key(_get_match_key, use_affixes=True)
    matcher.match_across_directories()
    if not candidate.samples:
        matcher.match_by_suffix()
    name_matches = replace(candidate, samples=[*candidate.samples], requires_name=True)
    configs = list_dataset_configs(file_index, candidate.unclaimed)
    declared_names = {name for _, content in configs for name in list_mask_directory_names(content)}
    matcher.match_whole_directories(declared_names)
    matcher.report_unmatched_files()
    matcher.report_second_masks()
    if not candidate.samples:
        return candidate
    has_mask_names = any(map(count_mask_words, matcher.mask_dirs))
    candidate.is_inferred_from_pixels = not (
        name_matches.samples or declared_names or has_mask_names
    )
    for file, content in () if isinstance(file_index, LegacyFileIndex) else configs:
        if list_mask_directory_names(content) or 'names' in content:
            _apply_config_splits(candidate, read_splits(file_index, file, content))
    if len(parts := candidate.split_by_origin()) > 1 and name_matches.samples:
        # In a version 1 checkpoint, the reading 'masks' means those named like their images.
        is_one_set = len(name_matches.split_by_origin()) == 1
        names = ', '.join(part.name for part in parts)
        name_matches.version_2_errors = [
            f'it has several sets of masks; set reading to one of {names}'
        ]
        candidate.alternatives += [name_matches] * is_one_set
    declared = [p for p in parts if not declared_names.isdisjoint(p.samples[0].source.parts)]
    if len(parts) > 1 and len(declared) == 1:
        candidate.requires_name = True
        candidate.alternatives.append(declared[0])
    elif not declared and (class_masks := read_class_masks(candidate, matcher.pairs)):
        candidate.alternatives.append(class_masks)
    return candidate


def _apply_config_splits(candidate: Candidate, splits: dict[File, str]) -> None:
    """Give the samples that no directory name assigns the ``splits`` of a YAML file."""
    by_path = {file.path: split for file, split in splits.items()}
    if len(set(by_path.values())) > 1:
        candidate.samples = [
            sample._replace(split=sample.split or by_path.get(sample.image))
            for sample in candidate.samples
        ]


def _strip_shared_suffix(files: Sequence[File]) -> dict[str, File]:
    """Key ``files`` by stem, less the last words that all share, as ``_manual1`` or ``_0000``."""
    shared = ''.join(find_common_prefix(file.stem[::-1] for file in files))[::-1] * (len(files) > 1)
    suffix = re.sub(r'^[^-_. ]*', '', shared)
    return {file.stem.removesuffix(suffix): file for file in files}


@functools.lru_cache(4096)
def _strip_role(directory: tuple[str, ...]) -> tuple[str, ...]:
    """Return ``directory`` without its first part that is an image word or a mask word."""
    roles = [n for n, name in enumerate(directory) if name.lower() in MASK_WORDS | IMAGE_WORDS]
    return directory[: roles[0]] + directory[roles[0] + 1 :] if roles else ('', *directory)


@functools.lru_cache(4096)
def _get_match_key(directory: tuple[str, ...]) -> tuple[str, ...]:
    """Return a key that is equal for paths such as ``train/images`` and ``masks/training``."""
    key = []
    for name in directory:
        tokens = [w for w in split_words(name) if w not in IMAGE_WORDS and w not in MASK_WORDS]
        if len(tokens) == len(split_words(name)) and SPLIT_WORDS.keys().isdisjoint(tokens):
            key.append(name)
        else:
            key += [SPLIT_WORDS.get(word, word) for word in tokens if word not in FILLER_WORDS]
    return tuple(key)


def _split_affixes(stem: str) -> tuple[str, str]:
    """Split ``stem`` into its mask affix (or '') and the name without image or mask affixes."""
    if (word := stem.lower()) in MASK_WORDS or word in IMAGE_WORDS:
        return word * (word in MASK_WORDS), ''
    match = _AFFIXED.fullmatch(stem)
    assert match
    affixes = [(match[part] or '').lower() for part in ('before', 'after', 'letter')]
    return '_'.join(affix for affix in affixes if affix and affix not in IMAGE_WORDS), match['core']


def _score_mask(file: File, use_affixes: bool = True) -> int:
    """Count a file's mask words. Compare scores only: the dataset's name may contain "seg"."""
    return count_mask_words(file.directory) + bool(use_affixes and _split_affixes(file.stem)[0])


@functools.lru_cache(4096)
def _get_origin(image_dir: tuple[str, ...], mask_dir: tuple[str, ...]) -> str:
    return strip_split_words(name for name in mask_dir if name not in image_dir)


class _Matcher:
    """Matches images with masks, by rules of decreasing strictness."""

    def __init__(self, file_index: FileIndex, candidate: Candidate) -> None:
        self.file_index, self.candidate = file_index, candidate
        self.unmatched = dict.fromkeys(file_index.images)
        self.origins: dict[File, set[str]] = {}  # annotation sets per matched image
        self.mask_dirs: set[tuple[str, ...]] = set()
        self.pairs: list[tuple[File, File]] = []  # the image and mask of each sample

    def match_by_key(self, key: Callable[[tuple], tuple], use_affixes: bool = False) -> None:
        groups = defaultdict(list)
        for file in self.unmatched:
            stem = _split_affixes(file.stem)[1] if use_affixes else file.stem
            groups[key(file.directory), stem].append(file)
        for files in groups.values():
            if len(files) == 1:
                continue
            scores = [_score_mask(file, use_affixes) for file in files]
            images = [f for f, score in zip(files, scores, strict=True) if score == min(scores)]
            if masks := [file for file in files if file not in images]:
                self._add_samples(images, masks)

    def match_across_directories(self) -> None:
        """Match the masks of still unmatched directories by file name alone."""
        masks = [f for f in self.unmatched if _score_mask(f) and f.directory not in self.mask_dirs]
        if not masks:
            return
        by_name = defaultdict(list)
        for file in [*self.origins, *self.unmatched]:
            by_name[_split_affixes(file.stem)[1]].append(file)
        image_names = set().union(*{image.directory for image in self.origins})
        mask_names = set().union(*self.mask_dirs)
        for mask in masks:
            split = self.file_index.get_split(mask.directory)
            images = [
                image
                for image in by_name[_split_affixes(mask.stem)[1]]
                if _score_mask(image) < _score_mask(mask)
                and split in (None, self.file_index.get_split(image.directory))
                and not is_other_directory(image.directory, mask.directory, image_names, mask_names)
            ]
            if len(images) > 1:
                images = [image for image in images if image in self.unmatched]
            # A second mask for a matched image counts only if it is from another annotation set.
            if images and not any(self._is_duplicate(mask, image) for image in images):
                self._add_samples(images, [mask])

    def match_whole_directories(self, declared_names: set[str]) -> None:
        """Match each unused directory of masks with the one image directory that has its names."""
        by_directory = defaultdict(list)
        for file in dict.fromkeys([*self.origins, *self.unmatched]):
            by_directory[file.directory].append(file)
        keyed = (
            {d: _strip_shared_suffix(f) for d, f in by_directory.items()} if self.unmatched else {}
        )
        used = self.mask_dirs | {image.directory for image in self.origins}
        images_by_key = defaultdict(list)
        for directory, files in keyed.items() if len(keyed) > 1 else ():
            for key, file in files.items() if directory not in self.mask_dirs else ():
                images_by_key[key].append(file)

        @functools.cache
        def has_masks(directory: tuple[str, ...]) -> bool:
            if not declared_names.isdisjoint(directory):
                return True
            probes = select_probes(by_directory[directory])
            # This spares a classification dataset from decoding a JPEG of each class.
            is_jpeg = probes[0].suffix in ('.jpg', '.jpeg')
            is_possible = used or count_mask_words(directory) or not is_jpeg
            return bool(is_possible) and all(is_mask_like(file.path) for file in probes)

        for directory in [d for d in keyed if d not in used]:
            matches = {mask: images_by_key[key] for key, mask in keyed[directory].items()}
            if sum(len(files) > 1 for files in matches.values()) < max(len(matches) / 2, 2):
                continue
            if not has_masks(directory):
                continue
            split = self.file_index.get_split(directory)
            for mask, namesakes in matches.items():
                images = [
                    file
                    for file in namesakes
                    if split in (None, self.file_index.get_split(file.directory))
                    and (file.directory in used or not has_masks(file.directory))
                ]
                scores = [
                    (len(set(f.directory) & set(directory)), f in self.origins) for f in images
                ]
                images = select_best(images, scores)
                if len(images) == 1 and not self._is_duplicate(mask, images[0]):
                    self._add_samples(images, [mask])

    def _is_duplicate(self, mask: File, image: File) -> bool:
        ancestors = (mask.directory[:n] for n in range(1, len(mask.directory)))
        is_nested = not self.mask_dirs.isdisjoint(ancestors)
        origin = _get_origin(image.directory, mask.directory)
        return image in self.origins and (is_nested or origin in self.origins[image])

    def match_by_suffix(self) -> None:
        """Match ``NAME.jpg`` with ``NAME.png``, if every PNG has such a JPEG."""
        jpegs = [file for file in self.unmatched if file.suffix in ('.jpg', '.jpeg')]
        pngs = {(f.directory, f.stem): f for f in self.unmatched if f.suffix == '.png'}
        if pngs and pngs.keys() <= {(file.directory, file.stem) for file in jpegs}:
            for image in jpegs:
                if mask := pngs.get((image.directory, image.stem)):
                    self._add_samples([image], [mask])

    def _add_samples(self, images: Sequence[File], masks: Sequence[File]) -> None:
        image, get_origin = images[0], functools.partial(_get_origin, images[0].directory)
        origins = [get_origin(m.directory) or _split_affixes(m.stem)[0] or 'png' for m in masks]
        if len(images) > 1 or len(set(origins)) < len(masks):
            names = ', '.join(str(file.path) for file in (*images, *masks))
            self.candidate.errors.append(f'{names}: ambiguous match; rename these files')
        split = self.file_index.get_split(image.directory)
        for mask, origin in zip(masks, origins, strict=True):
            mask_split = split or self.file_index.get_split(mask.directory)
            self.candidate.samples.append(Sample(image.path, mask.path, mask_split, origin))
            self.mask_dirs.add(mask.directory)
            self.pairs.append((image, mask))
        self.origins.setdefault(image, set()).update(origins)
        for file in (*images, *masks):
            self.unmatched.pop(file, None)

    def report_second_masks(self) -> None:
        """Report unused masks such as ``NAME_vessels.png``, if most images have one."""
        stems = {image.stem for image in self.origins} if self.unmatched else set()
        by_suffix = defaultdict(list)
        for file in self.unmatched:
            if (match := re.fullmatch(r'(.+)[-_. ]([^-_. ]+)', file.stem)) and match[1] in stems:
                by_suffix[match[2]].append(file)
        for files in by_suffix.values():
            is_common = len(files) >= max(len(stems) / 2, 2)
            if is_common and all(is_mask_like(file.path) for file in select_probes(files)):
                self.candidate.unclaimed.append(
                    f'{files[0].path}: looks like a second mask of its image; move each set of '
                    'masks to its own directory'
                )

    def report_unmatched_files(self) -> None:
        if not self.unmatched:
            return
        image_score = min(map(_score_mask, self.origins), default=0)
        image_dirs = {image.directory for image in self.origins}
        unsupported = {
            (_get_match_key(file.directory), file.stem): file
            for file in self.file_index.files
            if file.suffix not in IMAGE_SUFFIXES + _SIDECAR_SUFFIXES
        }
        for file in self.unmatched:
            is_mask = _score_mask(file) > image_score and (
                file.directory not in image_dirs or file.directory in self.mask_dirs
            )
            other = unsupported.get((_get_match_key(file.directory), file.stem))
            if is_mask and other and _score_mask(other) < _score_mask(file):
                error = f'{other.path}: has a mask, but its image format is unsupported'
                self.candidate.errors.append(error)
            (
                self.candidate.unmatched_annotations if is_mask else self.candidate.unlabeled_images
            ).append(file.path)
