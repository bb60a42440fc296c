"""Find copies and near-duplicates among images, and recognize the images of a ``SplitRecord``.

A k-d tree over the signatures proposes a few candidates per image, which keeps the search near
linear. Thumbnails then decide.
"""

import functools
from base64 import b64decode, b64encode
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from spformer_mm.fileio.decoding import decode_raster

from .bands import BandImage
from .image_content import (
    SIGNATURE_BYTES,
    average_bands,
    compute_signatures,
    decode_thumbnails,
    dequantize_signatures,
)
from .summaries import Summary

# The tree's columns: the lowest frequencies, without the mean color.
_TREE_COLUMNS, _CANDIDATE_COUNT, _CHUNK_SIZE = slice(3, 13), 12, 4096
# The largest distance between the signatures of candidates, relative to the contrast.
_MAX_COPY_DISTANCE, _MAX_NEAR_DISTANCE = 0.1, 0.3
# Cosine similarities of thumbnail gradients. Unrelated photographs have less than 0.5.
_MIN_SIMILARITY, _MIN_FRAME_SIMILARITY = 0.8, 0.65
# The largest difference in gray levels: between thumbnail cells, and between blocks of 4x4 pixels.
_MAX_COPY_DIFFERENCE, _MAX_NEAR_DIFFERENCE, _MAX_DETAIL_DIFFERENCE = 8, 48, 32
# A record's row is a signature, followed by this many bytes of the fingerprint.
_FINGERPRINT_BYTES = 6


class ImageSet:
    """The thumbnails and signatures of N images. Methods take and return indices into them."""

    def __init__(self, paths: Sequence[Path], summaries: Sequence[Summary]) -> None:
        self.paths = paths
        self.fingerprints = [summary['fingerprint'] for summary in summaries]
        self.thumbnails, colors = decode_thumbnails([summary['thumbnail'] for summary in summaries])
        self.signatures = compute_signatures(self.thumbnails, colors)
        self.features, self.contrasts = dequantize_signatures(self.signatures)

    def find_copies(self, queries: Sequence[int], references: Sequence[int]) -> dict[int, int]:
        """Map each query that is a flipped, rotated, resized or re-encoded reference to it."""
        distinct = {self.fingerprints[n]: n for n in references}
        copies = {
            n: distinct[self.fingerprints[n]] for n in queries if self.fingerprints[n] in distinct
        }
        remaining = np.array([n for n in queries if n not in copies], int)
        pairs = self._find_candidates(
            remaining, np.array([*distinct.values()], int), _MAX_COPY_DISTANCE
        )
        similarities, differences = self._compare_thumbnails(pairs)
        colors = self.signatures[pairs, :3].astype(int)
        differences = np.maximum(differences, abs(colors[:, 0] - colors[:, 1]).max(1))
        is_close = (similarities >= _MIN_SIMILARITY) & (differences <= _MAX_COPY_DIFFERENCE)
        best_matches = dict(pairs[is_close][np.argsort(similarities[is_close])].tolist())
        return copies | {
            query: reference
            for query, reference in best_matches.items()
            if _has_same_details(self.paths[query], self.paths[reference])
        }

    def group_near_duplicates(
        self, indices: Sequence[int], known_pairs: list, frame_pairs: list
    ) -> list[list[int]]:
        """Return the connected components of ``indices``, each in the order of ``indices``.

        Args:
            known_pairs: Pairs of indices that belong together whatever their content.
            frame_pairs: Pairs with consecutive names, for which a lower similarity suffices.
        """
        frames = np.array(frame_pairs, int).reshape(-1, 2)
        is_similar = self._compare_thumbnails(frames, all_orientations=False)[0]
        edges = [
            np.array(known_pairs, int).reshape(-1, 2),
            frames[is_similar >= _MIN_FRAME_SIMILARITY],
        ]
        searched = np.array([*{self.fingerprints[n]: n for n in indices}.values()])
        while True:
            pairs = self._find_candidates(searched, searched, _MAX_NEAR_DISTANCE)
            similarities, differences = self._compare_thumbnails(pairs)
            is_near = (similarities >= _MIN_SIMILARITY) & (differences <= _MAX_NEAR_DIFFERENCE)
            edges.append(pairs[is_near])
            components = self._compute_components(np.concatenate(edges))
            # An image's candidates may all be in its own component, so repeat with one of each.
            counts = np.bincount(components[searched])
            if counts.max() < _CANDIDATE_COUNT:
                break
            searched = searched[np.unique(components[searched], return_index=True)[1]]
        groups: dict[int, list[int]] = {}
        for index in indices:
            groups.setdefault(components[index], []).append(index)
        return list(groups.values())

    def encode_rows(self, indices: Sequence[int], inherited: str = '') -> str:
        """Return the record rows of ``indices`` and ``inherited``: distinct, sorted, in base64."""
        rows = {self.signatures[n].tobytes() + self._get_digest(n) for n in indices}
        return b64encode(b''.join(sorted(rows.union(map(bytes, _decode_rows(inherited)))))).decode()

    def match_rows(self, indices: Sequence[int], trained: str, unseen: str) -> set[int]:
        """Return the ``indices`` that match a row of ``trained`` better than any of ``unseen``."""
        rows = _decode_rows(trained), _decode_rows(unseen)
        digests = [set(map(bytes, part[:, SIGNATURE_BYTES:])) for part in rows]
        known = digests[0] | digests[1]
        matches = {n for n in indices if self._get_digest(n) in digests[0]}
        remaining = np.array([n for n in indices if self._get_digest(n) not in known], int)
        if not trained or not remaining.size:
            return matches
        features = [dequantize_signatures(part[:, :SIGNATURE_BYTES])[0] for part in rows]
        contrasts = self.contrasts[remaining]
        # JPEG compression and resizing move a signature by less than this.
        tolerances = np.minimum(0.6 + 0.02 * contrasts, 0.15 * contrasts)
        trained_tree = KDTree(features[0])
        if unseen:
            # With a fixed camera, distinct images are closer than that. The unseen rows show it.
            spacing = np.median(trained_tree.query(features[1][:: len(rows[1]) // 256 + 1])[0])
            tolerances = np.minimum(tolerances, spacing / 2)
        queries, bound = self.features[remaining], tolerances.max()
        distances, unseen_distances = (
            tree.query(queries, distance_upper_bound=bound)[0]
            for tree in (trained_tree, KDTree(features[1]))
        )
        return matches | set(
            remaining[distances < np.minimum(tolerances, unseen_distances)].tolist()
        )

    def _get_digest(self, index: int) -> bytes:
        return bytes.fromhex(self.fingerprints[index][: 2 * _FINGERPRINT_BYTES])

    def _find_candidates(
        self, queries: np.ndarray, references: np.ndarray, max_distance: float
    ) -> np.ndarray:
        """Return ``[P,2]`` pairs of a query and one of its nearest references by signature."""
        if not queries.size or not references.size:
            return np.zeros((0, 2), int)
        points, ranks = self.features[:, _TREE_COLUMNS], range(1, _CANDIDATE_COUNT + 1)
        # With eps=2, only a neighbor that is not 3 times nearer than the others can be missed.
        distances, neighbors = KDTree(points[references]).query(points[queries], ranks, eps=2)
        rows, columns = np.nonzero(np.isfinite(distances))
        first, second = queries[rows], references[neighbors[rows, columns]]
        distances = np.linalg.norm(self.features[first, 3:] - self.features[second, 3:], axis=1)
        is_close = (distances <= 0.5 + max_distance * self.contrasts[first]) & (first != second)
        return np.stack([first, second], 1)[is_close]

    def _compare_thumbnails(self, pairs: np.ndarray, all_orientations: bool = True) -> np.ndarray:
        """Return ``[2,P]``: the similarity and the largest difference, in the best orientation."""
        results = np.zeros((2, len(pairs)), np.float32)
        for start in range(0, len(pairs), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            first, second = self.thumbnails[pairs[chunk].T].astype(np.int16)
            if all_orientations:
                oriented = _stack_orientations(second)
                errors = abs(oriented - first).sum((2, 3), np.int32)
                second = oriented[errors.argmin(0), np.arange(len(first))]
            similarities = _compute_similarities(first, second)
            results[:, chunk] = similarities, abs(first - second).max((1, 2))
        return results

    def _compute_components(self, edges: np.ndarray) -> np.ndarray:
        graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(self.paths),) * 2)
        return connected_components(graph, directed=False)[1]


def _decode_rows(text: str) -> np.ndarray:
    row_bytes = SIGNATURE_BYTES + _FINGERPRINT_BYTES
    return np.frombuffer(b64decode(text), np.uint8).reshape(-1, row_bytes)


def _stack_orientations(images: np.ndarray) -> np.ndarray:
    """Return the 8 flips and quarter turns of square ``[...,S,S]`` images, as ``[8,...,S,S]``."""
    return np.stack([np.rot90(side, k, (-2, -1)) for side in (images, images.mT) for k in range(4)])


def _compute_similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the ``[P]`` cosine similarities of the gradients of ``[P,16,16]`` thumbnails.

    A border that all images share must not dominate. So the gradients saturate, and the result is
    at most the similarity under a window that favors the center.
    """
    side, thumbnails = first.shape[-1], np.stack([first, second]).astype(np.float32)
    gradients = np.stack([np.diff(thumbnails), np.diff(thumbnails.mT)], 2)
    gradients /= abs(gradients) + 4
    window = np.outer(np.hanning(side + 2)[1:-1], np.hanning(side + 1)[1:-1])
    weights = np.stack([np.ones(2 * window.size), np.tile(window.ravel(), 2)], 1).astype('f4')
    left, right = gradients.reshape(2, len(first), -1)
    norms = np.sqrt(((left * left) @ weights) * ((right * right) @ weights))
    return ((left * right) @ weights / norms).min(1)


def _has_same_details(*paths: Path) -> bool:
    """Compare two files at a finer scale, since a thumbnail hides a small object or a defect."""
    images = [BandImage.from_raster(decode_raster(path)).values for path in paths]
    side = max(min(length for image in images for length in image.shape[:2]) // 4, 1)
    resize = functools.partial(cv2.resize, dsize=(side, side), interpolation=cv2.INTER_AREA)
    first, second = (resize(_convert_to_gray_levels(image)) for image in images)
    return abs(_stack_orientations(first) - second).max((1, 2)).min() <= _MAX_DETAIL_DIFFERENCE


def _convert_to_gray_levels(image: np.ndarray) -> np.ndarray:
    gray = average_bands(image)
    if image.dtype == np.uint8:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype('f4') if image.shape[2] == 3 else gray
    return cv2.normalize(gray, gray, 0, 255, cv2.NORM_MINMAX)
