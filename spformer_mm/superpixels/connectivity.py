"""Connectivity enforcement for superpixel label maps."""

import numpy as np
from numba import njit


@njit(cache=True, inline='always')
def _find_root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@njit(cache=True, nogil=True)
def enforce_connectivity(labels: np.ndarray, image: np.ndarray, min_size: int) -> np.ndarray:
    """Split ``labels`` ``[H,W]`` into 4-connected components with ids 0..k-1. Those below
    ``min_size`` pixels merge into the neighbor nearest in color in uint8 ``image`` ``[H,W,3]``.
    """
    height, width = labels.shape
    # Union-find operates on horizontal runs of equal labels, which are far fewer than pixels.
    starts = np.empty(height * width + 1, np.int32)
    first_run = np.empty(height + 1, np.int32)
    num_runs = 0
    for y in range(height):
        first_run[y] = num_runs
        starts[num_runs] = y * width
        num_runs += 1
        for x in range(1, width):
            starts[num_runs] = y * width + x
            num_runs += labels[y, x] != labels[y, x - 1]
    first_run[height], starts[num_runs] = num_runs, height * width

    flat, colors = labels.ravel(), image.reshape(-1, 3)
    parent = np.arange(num_runs).astype(np.int32)
    edges, num_edges = np.empty((3 * num_runs, 2), np.int32), 0
    for y in range(height):
        above = first_run[max(y - 1, 0)]
        for run in range(first_run[y], first_run[y + 1]):
            if run > first_run[y]:
                edges[num_edges, 0], edges[num_edges, 1] = run - 1, run
                num_edges += 1
            while y and starts[above] + width < starts[run + 1]:
                if flat[starts[above]] == flat[starts[run]]:
                    first, second = _find_root(parent, above), _find_root(parent, run)
                    parent[max(first, second)] = min(first, second)
                else:
                    edges[num_edges, 0], edges[num_edges, 1] = above, run
                    num_edges += 1
                if starts[above + 1] + width > starts[run + 1]:
                    break
                above += 1

    component, num_components = np.empty(num_runs, np.int32), 0
    for run in range(num_runs):
        component[run] = num_components if parent[run] == run else component[parent[run]]
        num_components += parent[run] == run
    totals = np.zeros((num_components, 4), np.float32)
    for run in range(num_runs):
        length, middle = starts[run + 1] - starts[run], (starts[run] + starts[run + 1] - 1) // 2
        totals[component[run], 3] += length
        for channel in range(3):
            totals[component[run], channel] += length * colors[middle, channel]
    for index in range(num_edges):
        edges[index, 0], edges[index, 1] = component[edges[index, 0]], component[edges[index, 1]]

    region = _merge_small_components(totals, edges[:num_edges], min_size)
    result = np.zeros(height * width, np.int32)
    # A prefix sum of differences avoids a short loop of unpredictable length per run.
    previous = 0
    for run in range(num_runs):
        result[starts[run]] = region[component[run]] - previous
        previous = region[component[run]]
    total = 0
    for pixel in range(len(result)):
        total += result[pixel]
        result[pixel] = total
    return result.reshape(height, width)


@njit(cache=True, fastmath=True)
def _merge_small_components(totals: np.ndarray, edges: np.ndarray, min_size: int) -> np.ndarray:
    """Return each component's region. Small ones merge breadth-first from the large ones."""
    sizes = totals[:, 3]
    means = totals[:, :3] / totals[:, 3:]
    is_large = sizes >= min(min_size, sizes.max())
    region = np.where(is_large, np.cumsum(is_large) - 1, -1)
    num_open = len(edges)
    while num_open:
        next_region, nearest, num_pending = region.copy(), np.full(len(sizes), 1e30, np.float32), 0
        for index in range(num_open):
            first, second = edges[index, 0], edges[index, 1]
            if region[first] >= 0 and region[second] >= 0:
                continue
            if region[first] < 0 and region[second] < 0:
                edges[num_pending, 0], edges[num_pending, 1] = first, second
                num_pending += 1
                continue
            small, assigned = (first, second) if region[first] < 0 else (second, first)
            difference = np.float32(0)
            for channel in range(3):
                difference += (means[small, channel] - means[assigned, channel]) ** 2
            if difference < nearest[small]:
                nearest[small], next_region[small] = difference, region[assigned]
        region, num_open = next_region, num_pending
    return region
