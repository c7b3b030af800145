"""Group near-duplicate images, such as frames of one scene, by their features."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri

PIXEL_RADIUS_RATIO, _MAX_FEATURE_RADIUS_RATIO = 0.125, 0.25
"""Fractions of `measure_typical_distance`."""
_CHANCE_PAIR_PROBABILITY = 1e-7
_MIN_RADIUS = 1e-6
_MAX_SCALE_SAMPLE_SIZE = 2000
_MAX_EXACT_ROW_COUNT, _LEAF_SIZE, _TREE_COUNT = 4096, 512, 4
_MAX_EDGES_PER_ROW = 32
_MAX_UNPROJECTED_ROW_COUNT, _PROJECTED_DIM = 50_000, 128
_CHUNK_SIZE, _PIXEL_CHUNK_SIZE = 16384, 256
_GRID_SIZE = 16
_MAX_SPLIT_DEPTH = 4


def build_points(features: np.ndarray) -> np.ndarray:
    """Unit vectors. Over 50,000 rows are projected to 128 random dimensions."""
    row_count, dim = features.shape
    projection = None
    if row_count > _MAX_UNPROJECTED_ROW_COUNT and dim > _PROJECTED_DIM:
        projection = np.random.default_rng(0).standard_normal((dim, _PROJECTED_DIM), np.float32)
    points = np.empty((row_count, dim if projection is None else _PROJECTED_DIM), np.float32)
    for start in range(0, row_count, _CHUNK_SIZE):
        chunk = np.asarray(features[start : start + _CHUNK_SIZE], np.float32)
        chunk = chunk if projection is None else chunk @ projection
        norms = np.linalg.norm(chunk, axis=1, keepdims=True)
        points[start : start + _CHUNK_SIZE] = chunk / np.maximum(norms, 1e-12)
    return points


def build_pixel_points(pixels: np.ndarray) -> np.ndarray:
    """Points for (N, S, S, 3) images whose backbone trains, and so has no fixed features."""
    edges = np.unique(np.linspace(0, pixels.shape[1], _GRID_SIZE, endpoint=False).astype(int))
    sizes = np.diff(edges, append=pixels.shape[1])
    features = np.empty((len(pixels), 3 * len(edges) ** 2), np.float32)
    for start in range(0, len(pixels), _PIXEL_CHUNK_SIZE):
        chunk = pixels[start : start + _PIXEL_CHUNK_SIZE].astype(np.float32)
        cells = np.add.reduceat(np.add.reduceat(chunk, edges, 1), edges, 2)
        cells /= np.outer(sizes, sizes)[..., None]
        cells -= cells.mean((1, 2, 3), keepdims=True)
        features[start : start + _PIXEL_CHUNK_SIZE] = cells.reshape(len(cells), -1)
    return build_points(features)


def choose_radius_ratio(feature_dim: int) -> float:
    """A quarter, or less in so few dimensions that Gaussian samples come that close by chance."""
    quantile = float(chdtri(feature_dim, 1 - _CHANCE_PAIR_PROBABILITY))
    return min(_MAX_FEATURE_RADIUS_RATIO, quantile / feature_dim)


def measure_typical_distance(
    points: np.ndarray, source_rows: np.ndarray, source_labels: np.ndarray, target_rows: np.ndarray
) -> float:
    """The median cosine distance within a source class, or within the target if that is less.

    No absolute radius fits every field: distinct blood cells are as close as the frames of an
    aerial scene. The rows must be in a random order, such as that of their digests.
    """
    medians = []
    for rows, labels in ((source_rows, source_labels), (target_rows, np.zeros(len(target_rows)))):
        order = np.argsort(labels, kind="stable")[:: len(rows) // _MAX_SCALE_SAMPLE_SIZE + 1]
        sample, is_same_class = points[rows[order]], labels[order, None] == labels[order]
        distances = (1 - sample @ sample.T)[np.triu(is_same_class, 1)]
        medians.append(float(np.median(distances)) if len(distances) else 0.0)
    return min(medians)


def group_near_duplicates(
    points: np.ndarray, indices: np.ndarray, digests: np.ndarray, radius: float
) -> np.ndarray:
    """A group ID for each of `indices`, into `points` and `digests`. Their order has no effect.

    A group is a connected component of the pairs within the cosine distance `radius`. One whose
    mean pairwise distance exceeds `radius` is a dense class, not a scene, and is split again
    with half the radius. Above 4,096 rows, pairs are sought in the leaves of random trees.
    """
    _, first_positions, inverse = np.unique(digests[indices], True, True)
    rows = indices[first_positions]
    group_ids = np.arange(len(rows))
    pending, radius = np.arange(len(rows)), max(radius, _MIN_RADIUS)
    for _ in range(_MAX_SPLIT_DEPTH):
        if not len(pending):
            break
        components = _find_components(points, rows[pending], radius)
        is_compact = _compute_mean_distances(points, rows[pending], components) <= radius
        first_members = pending[np.unique(components, return_index=True)[1]]
        is_final = is_compact[components]
        group_ids[pending[is_final]] = first_members[components[is_final]]
        pending, radius = pending[~is_final], radius / 2
    return np.asarray(np.unique(group_ids, return_inverse=True)[1][inverse])


def _find_components(points: np.ndarray, rows: np.ndarray, radius: float) -> np.ndarray:
    components = np.arange(len(rows))
    is_exact = len(rows) <= _MAX_EXACT_ROW_COUNT
    for seed in range(1 if is_exact else _TREE_COUNT):
        leaves = [np.arange(len(rows))] if is_exact else _iterate_leaves(points, rows, seed)
        edges = []
        for leaf in leaves:
            leaf_points = points[rows[leaf]]
            pairs = np.flatnonzero(leaf_points @ leaf_points.T >= 1 - radius)
            # A dense graph stays connected without most of its edges.
            pairs = pairs[:: len(pairs) // (_MAX_EDGES_PER_ROW * len(leaf)) + 1]
            edges.append(components[leaf[np.stack(np.divmod(pairs, len(leaf)))]].astype(np.int32))
        first, second = np.concatenate(edges, axis=1)
        graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (len(rows),) * 2)
        components = connected_components(graph, directed=False)[1][components]
    return np.asarray(np.unique(components, return_inverse=True)[1])


def _iterate_leaves(points: np.ndarray, rows: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Split at the median along the line through two random rows, which rarely parts a pair."""
    generator, stack = np.random.default_rng(seed), [np.arange(len(rows))]
    while stack:
        node = stack.pop()
        if len(node) <= _LEAF_SIZE:
            yield node
            continue
        first, second = points[rows[generator.choice(node, 2, replace=False)]]
        order = np.argpartition(points[rows[node]] @ (first - second), len(node) // 2)
        stack += np.split(node[order], [len(node) // 2])


def _compute_mean_distances(
    points: np.ndarray, rows: np.ndarray, components: np.ndarray
) -> np.ndarray:
    """Per component of n unit vectors with sum s: 1 - (|s|^2 - n) / (n (n - 1)), or 0 for n = 1."""
    sizes = np.bincount(components)
    is_shared = sizes[components] > 1
    shared_ids, indices = np.unique(components[is_shared], return_inverse=True)
    weights = np.ones(len(indices), np.float32)
    membership = sparse.csr_array(
        (weights, (indices, rows[is_shared])), shape=(len(shared_ids), len(points))
    )
    counts, distances = sizes[shared_ids], np.zeros(len(sizes))
    squared_sums = np.square(membership @ points).sum(1)
    distances[shared_ids] = 1 - (squared_sums - counts) / (counts * (counts - 1))
    return distances
