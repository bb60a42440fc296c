"""Assign images to the training, validation and test splits."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from spformer_mm.errors import UserError, format_truncated_list

from .duplicates import ImageSet
from .holdout import MAX_HELD_OUT, SINGLE_GROUP_NOTE, get_source_name, select_holdout
from .image_content import EMPTY_SUMMARY
from .meta import SplitRecord
from .scan import ScanCache
from .summaries import Summary

SPLITS = ('train', 'val')
STANDARD_SPLITS = (*SPLITS, 'test')
# The keys of ``scoring['excluded']``, with their explanations.
_EXCLUSION_REASONS = {
    'trained_on': 'the model was trained on them or on copies of them',
    'validation_limit': f'validation during training uses {MAX_HELD_OUT:,} images',
}


class SplitRequest(NamedTuple):
    """The arguments of ``index_dataset`` that determine the splits."""

    required: Sequence[str]
    training: Sequence[str]
    held_out: str | None
    record: SplitRecord | None
    resume: bool


class SplitPlan:
    """Assigns images to splits, as indices into ``listed``, whose items have an image and a split.

    Attributes:
        unassigned: The images that are in no standard or requested split.
        train_copies: The images that are excluded from training as copies of scored ones.
        held_out, record: The values for ``DatasetMeta``, after ``assign_splits``.
        scoring: Per split that is not trained on, the value of ``metainfo['scoring']``.
    """

    def __init__(self, root: Path, listed: Sequence, request: SplitRequest) -> None:
        self.root, self.listed, self.request = root, listed, request
        self.held_out, self.record = request.held_out, request.record
        self.notes: list[str] = []
        self.train_copies: list[int] = []
        self.scoring: dict[str, dict] = defaultdict(lambda: {'excluded': {}, 'notes': []})
        groups: dict = defaultdict(list)
        for index, item in enumerate(listed):
            groups[item.split].append(index)
        self.is_unsplit = 'train' not in groups and None in groups
        if self.is_unsplit:
            groups['train'] = groups.pop(None)
        known = (*STANDARD_SPLITS, *request.required)
        self.unassigned = [n for split in groups if split not in known for n in groups[split]]
        self.available = [split for split in groups if split]
        self.has_val = 'val' in groups
        self.selected = list(request.required or STANDARD_SPLITS)
        if not self.has_val and 'val' in request.required:
            self.selected += ['train'] if request.training else ['train', 'test']
        # Training must see the val and test images, even if they are not requested.
        compared = [*self.selected, *(STANDARD_SPLITS[1:] if request.training else ())]
        self.indices = {split: groups[split] for split in compared if split in groups}

    def list_indices(self) -> list[int]:
        """Return the indices of the images that ``assign_splits`` needs."""
        return [n for split, group in self.indices.items() if split in self.selected for n in group]

    def assign_splits(
        self, summaries: Mapping[int, Summary], classes: Mapping[int, Collection]
    ) -> dict[str, list[int]]:
        """Return the indices of each requested split, given each image's summary and classes."""
        request = self.request
        self._load_images(summaries)
        declared = dict(self.indices)
        is_training = any(split in self.indices for split in request.training)
        if not is_training:
            self._select_unseen()
        elif request.resume:
            self._restore_splits()
        else:
            self._create_splits(classes)
        for split in request.required:
            if not self.indices.get(split):
                raise UserError(
                    f'{self.root}: has no {split} split with labeled images, only '
                    f'{" and ".join(self.available)}'
                )
        if is_training and not (request.resume and self.record and self.record.trained):
            self._update_record(declared)
        if not request.required and not is_training:
            self.notes.append('There is no training split, so this directory is for testing only.')
        splits = {
            s: self.indices[s] for s in request.required or STANDARD_SPLITS if self.indices.get(s)
        }
        self.scoring = {s: self._describe_scoring(s) for s in splits if s not in request.training}
        return splits

    def _load_images(self, summaries: Mapping[int, Summary]) -> None:
        summaries = dict(summaries)
        if extra := [n for group in self.indices.values() for n in group if n not in summaries]:
            with ScanCache(self.root) as scan:
                scanned = scan.summarize_images([self.listed[n].image for n in extra])
            # An unreadable image is an error only in a requested split.
            summaries |= {n: s for n, s in zip(extra, scanned, strict=True) if 'error' not in s}
        self.indices = {s: [n for n in ns if n in summaries] for s, ns in self.indices.items()}
        paths = [item.image for item in self.listed]
        self.images = ImageSet(paths, [summaries.get(n, EMPTY_SUMMARY) for n in range(len(paths))])

    def _list_images(self, is_trained: bool) -> list[int]:
        splits = [split for split in self.indices if (split in self.request.training) == is_trained]
        return [n for split in splits for n in self.indices[split]]

    def _remove(self, split: str, removed: Collection[int], reason: str | None = None) -> None:
        removed = set(removed)
        self.indices[split] = [n for n in self.indices[split] if n not in removed]
        if reason and removed:
            excluded = self.scoring[split]['excluded']
            excluded[reason] = excluded.get(reason, 0) + len(removed)

    def _create_splits(self, classes: Mapping[int, Collection]) -> None:
        scored = self._list_images(is_trained=False)
        for split in [split for split in self.indices if split in self.request.training]:
            copies = self._find_copies(self.indices[split], scored)
            if len(copies) == len(self.indices[split]):
                self._replace_declared_splits(split, classes)
            elif copies:
                self._remove(split, copies)
                self.train_copies += copies
                others = [s for s, group in self.indices.items() if {*copies.values()} & {*group}]
                pairs = [
                    f'{self.listed[a].image} = {self.listed[b].image}' for a, b in copies.items()
                ]
                self.notes.append(
                    f'{len(copies)} images are in both {split} and {" or ".join(others)}, so their '
                    f'copies in {split} are not trained on:{format_truncated_list(pairs, 1)}'
                )
        if 'train' in self.indices and 'val' not in self.indices:
            can_skip = self.request.required and 'val' not in self.request.required
            if not self._apply_holdout(classes, 'There is no validation split') and not can_skip:
                raise UserError(
                    f'{self.root}: has no validation split, and too few images to hold one out'
                )
        # The initial weights of a fine-tuning run may have been trained on these images.
        for split in self.indices.keys() - set(self.request.training):
            if len(trained := self._match_trained(split)) < len(self.indices[split]):
                self._remove(split, trained, 'trained_on')

    def _find_copies(self, queries: list[int], references: list[int]) -> dict[int, int]:
        paths = self.images.paths

        def get_roboflow_names(indices: list[int]) -> dict[int, str]:
            return {
                n: get_source_name(paths[n], self.root) for n in indices if '.rf.' in paths[n].name
            }

        sources = {name: n for n, name in get_roboflow_names(references).items()}
        names = get_roboflow_names(queries if sources else [])
        siblings = {n: sources[name] for n, name in names.items() if name in sources}
        return (
            self.images.find_copies([n for n in queries if n not in siblings], references)
            | siblings
        )

    def _replace_declared_splits(self, split: str, classes: Mapping[int, Collection]) -> None:
        """Split automatically, because each image of ``split`` is a copy of a scored image."""
        declared_val, pool = self.indices.get('val', []), self.indices[split]
        if split != 'train' or not self._apply_holdout(
            classes, 'Every train image is also in val or test'
        ):
            return
        self.indices['val'] += sorted(
            {*declared_val} - self._find_copies(declared_val, pool).keys()
        )
        for other in self.indices.keys() - {'val', *self.request.training}:
            copies = self._find_copies(self.indices[other], self.indices['train'])
            if len(copies) < len(self.indices[other]):
                self._remove(other, copies, 'trained_on')

    def _apply_holdout(self, classes: Mapping[int, Collection], cause: str) -> bool:
        """Move images from train to val. Returns False if there are too few."""
        pool = self.indices['train']
        if self.held_out is None:
            val, surplus, notes = select_holdout(
                self.root, self.images, {n: classes[n] for n in pool}
            )
        else:
            val, surplus, notes = self._match_held_out(pool), [], []
        if not val:
            return False
        self.indices['val'] = sorted(val + surplus)
        self._remove('train', val + surplus)
        self._remove('val', surplus, 'validation_limit')
        self.held_out = ' '.join(sorted({self.images.fingerprints[n] for n in val}))
        examples = format_truncated_list((self.listed[n].image for n in sorted(val)), 1)
        self.notes += [
            f'{cause}, so {len(val) + len(surplus)} of the {len(pool)} images are held out by '
            f'the automatic split:{examples}',
            *notes,
        ]
        self.scoring['val']['notes'] += [note for note in notes if note == SINGLE_GROUP_NOTE]
        return True

    def _match_held_out(self, indices: list[int]) -> list[int]:
        fingerprints = set((self.held_out or '').split())
        return [n for n in indices if self.images.fingerprints[n] in fingerprints]

    def _restore_splits(self) -> None:
        """Apply the stored decisions of a run, instead of making new ones."""
        excluded = set(self.record.excluded.split()) if self.record else set()
        for split, indices in self.indices.items():
            self._remove(
                split, [n for n in indices if self._format_exclusion(split, n) in excluded]
            )
        if val := self._match_held_out(self.indices.get('train', [])):
            self._remove('train', val)
            self.indices['val'] = val + self.indices.get('val', [])

    def _format_exclusion(self, split: str, index: int) -> str:
        return f'{"".join(split.split())}:{self.images.fingerprints[index]}'

    def _update_record(self, declared: dict[str, list[int]]) -> None:
        inherited = self.record or SplitRecord()
        trained, scored = self._list_images(is_trained=True), self._list_images(is_trained=False)
        matches = self.images.match_rows(scored, inherited.trained, inherited.unseen)
        if self.request.resume:  # Formats 1 and 2 did not exclude copies.
            matches |= self._find_copies(scored, trained).keys()
        used = {*trained, *scored}
        excluded = {
            self._format_exclusion(s, n) for s in declared for n in declared[s] if n not in used
        }
        self.record = SplitRecord(
            self.images.encode_rows(trained, inherited.trained),
            self.images.encode_rows([n for n in scored if n not in matches]),
            ' '.join(sorted(excluded)),
            uses_legacy_lists=self.request.resume and inherited.uses_legacy_lists,
        )

    def _match_trained(self, split: str) -> set[int]:
        record = self.record or SplitRecord()
        return self.images.match_rows(self.indices[split], record.trained, record.unseen)

    def _select_unseen(self) -> None:
        """Select the images on which a trained model is scored."""
        if not self.has_val and 'val' in self.request.required:
            self._select_val_substitute()
        elif not self.has_val and 'train' in self.indices:
            self._remove('train', self._match_held_out(self.indices['train']))
        for split in [s for s in self.request.required if s != 'train' and s in self.indices]:
            if len(trained := self._match_trained(split)) < len(self.indices[split]):
                self._remove(split, trained, 'trained_on')
            elif split in STANDARD_SPLITS:
                raise UserError(
                    f'{self.root}: the model was trained on all {len(trained)} images of its '
                    f'{split} split, such as {self.listed[min(trained)].image}. Give other images, '
                    'or score these with --cfg-options test_dataloader.dataset.split=train'
                )

    def _select_val_substitute(self) -> None:
        """Use the pool that the model was trained on, or else the test split, or every image."""
        pool, has_record = self.indices.get('train', []), self.record and self.record.trained
        held_out = self._match_held_out(pool)
        match_count = len({self.images.fingerprints[n] for n in held_out})
        has_held_out = 2 * match_count > len((self.held_out or '').split())
        if has_held_out and not has_record:
            self.indices['val'] = pool
            self._remove('val', {*pool} - {*held_out}, 'trained_on')
            return
        is_training_pool = has_held_out or (
            pool and self.held_out and len(pool) < 2 * len(self._match_trained('train'))
        )
        if 'test' in self.indices and not is_training_pool:
            self.indices['val'] = self.indices['test']
            self.scoring['val']['notes'].append(
                'There is no validation split, so the test split is used.'
            )
        elif pool:
            self.indices['val'] = pool

    def _describe_scoring(self, split: str) -> dict:
        scoring = {'scored': len(self.indices[split]), **self.scoring[split]}
        for reason, count in scoring['excluded'].items():
            scoring['notes'].append(
                f'{count} images are left out of {split}, because {_EXCLUSION_REASONS[reason]}.'
            )
        if trained := self._match_trained(split):
            scoring['trained_count'] = len(trained)
            scoring['notes'].append(
                f'The model is trained on {len(trained)} of the {scoring["scored"]} scored {split} '
                'images, which inflates the score.'
            )
        if self.record and not self.record.trained:
            scoring['notes'].append(
                'The model has no record of its training images, so they cannot be excluded.'
            )
        self.notes += [note for note in scoring['notes'] if note not in self.notes]
        return scoring


def find_common_directory(paths: Sequence[Path]) -> Path:
    """Return the deepest directory that contains all of the files in ``paths``."""
    return Path(os.path.commonpath(list({os.path.dirname(path) for path in paths})))
