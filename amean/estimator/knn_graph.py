"""A symmetric k-nearest-neighbor graph, and label propagation over it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from amean.hardware import full_precision

_CHUNK_SIZE = 1024


def limit_neighbor_count(sample_count: int, class_count: int, max_count: int) -> int:
    """At most half the mean class size, so that all neighbors can share a sample's class."""
    return min(max_count, sample_count // (2 * class_count))


def find_neighbors(queries: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest inner products of each query with `keys`, and their indices."""
    chunks = [(chunk @ keys.T).topk(count) for chunk in queries.split(_CHUNK_SIZE)]
    return torch.cat([c.values for c in chunks]), torch.cat([c.indices for c in chunks])


class KnnGraph:
    """Joins each of the (N, D) points to its `count` nearest, with weights of cosine^3."""

    @full_precision
    def __init__(self, points: Tensor, count: int) -> None:
        unit, nodes = F.normalize(points), torch.arange(len(points), device=points.device)
        chunks = [
            (unit[indices] @ unit.T).scatter_(1, indices[:, None], -2).topk(count)
            for indices in nodes.split(_CHUNK_SIZE)
        ]
        self.neighbor_indices = torch.cat([chunk.indices for chunk in chunks])
        self.similarities = torch.cat([chunk.values for chunk in chunks])
        starts, ends = nodes.repeat_interleave(count), self.neighbor_indices.flatten()
        edges = torch.stack([torch.cat([starts, ends]), torch.cat([ends, starts])])
        weights = self.similarities.flatten().clamp_min(1e-2).pow(3).repeat(2)
        degrees = weights.new_zeros(len(points)).index_add_(0, edges[0], weights)
        self._transition = torch.sparse_coo_tensor(
            edges, weights / degrees[edges[0]], (len(points), len(points)), check_invariants=False
        ).coalesce()

    @full_precision
    def propagate_labels(
        self, seeds: Tensor, iteration_count: int, restart: Tensor | float = 0.2
    ) -> Tensor:
        """Iterate F <- (1 - a) P F + a Y from F = Y, for the transition matrix P.

        Args:
            seeds: (N, C) values Y.
            restart: a, as a scalar or (N, 1). A node with a = 1 is clamped to its seed.
        """
        values = seeds
        for _ in range(iteration_count if self.neighbor_indices.numel() else 0):
            values = (self._transition @ values).lerp(seeds, restart)
        return values

    def compute_purity(self, labels: Tensor) -> Tensor:
        """(N,) fraction of each node and its nearest neighbors that has the node's label."""
        match_count = (labels[self.neighbor_indices.to(labels.device)] == labels[:, None]).sum(1)
        return (match_count + 1) / (self.neighbor_indices.shape[1] + 1)
