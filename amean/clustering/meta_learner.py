"""AMEAN's meta-learner: a denoising autoencoder whose embedding is refined into k clusters."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amean.clustering.deep_clustering import (
    compute_k_means_centroids,
    compute_soft_assignment,
    compute_target_distribution,
)
from amean.networks.capture import CapturedFunction, step_optimizer

_BATCH_SIZE = 256
_INPUT_DROPOUT = 0.2
_KL_WEIGHT = 0.1
_PUBLISHED_EPOCH_COUNT = 50


@dataclass(frozen=True, kw_only=True)
class MetaLearnerConfig:
    hidden_dims: tuple[int, ...]
    image_size: int
    max_feature_dim: int | None = None
    """Wider features are projected randomly to this dimension."""
    update_count: int | None = None
    """Updates per stage, from the last refresh's weights. None: 50 epochs from scratch."""
    use_graphs: bool = False
    """Whether updates on CUDA are replayed as a graph."""


def get_published_config(small_images: bool) -> MetaLearnerConfig:
    return MetaLearnerConfig(hidden_dims=(500, 500, 1000), image_size=28 if small_images else 64)


LIGHT_CONFIG = MetaLearnerConfig(
    hidden_dims=(128, 128, 256), image_size=8, max_feature_dim=64, update_count=40
)


def _build_mlp(dims: list[int]) -> nn.Sequential:
    layers = [layer for pair in pairwise(dims) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class MetaLearner(nn.Module):
    def __init__(self, input_dim: int, k: int, config: MetaLearnerConfig) -> None:
        super().__init__()
        self.config = config
        dims = [input_dim, *config.hidden_dims, k]
        self.encoder = _build_mlp(dims)
        self.decoder = _build_mlp(dims[::-1])
        self.centroids = nn.Parameter(torch.zeros(k, k))

    def partition(self, inputs: Tensor, *, first: bool) -> Tensor:
        """Pretrain, initialize the centroids by k-means, refine, and return (N,) cluster IDs."""
        if first or self.config.update_count is None:
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    layer.reset_parameters()
        epoch_length = math.ceil(len(inputs) / _BATCH_SIZE)
        update_count = self.config.update_count or _PUBLISHED_EPOCH_COUNT * epoch_length
        pretraining_factor = 4 if first and self.config.update_count else 1
        self._fit(inputs, pretraining_factor * update_count, refine=False)
        with torch.no_grad():
            embeddings = self._embed(inputs)
            self.centroids.copy_(compute_k_means_centroids(embeddings, len(self.centroids)))
        self._fit(inputs, update_count, refine=True)
        return self.compute_assignment(inputs).argmax(1).cpu()

    @torch.no_grad()
    def compute_assignment(self, inputs: Tensor) -> Tensor:
        return compute_soft_assignment(self._embed(inputs), self.centroids)

    def _embed(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.encoder(chunk) for chunk in inputs.split(4096)])

    def _fit(self, inputs: Tensor, update_count: int, *, refine: bool) -> None:
        """Minimize the reconstruction error, plus 0.1 KL(p || q) if `refine`."""
        device, batch_size = inputs.device, min(_BATCH_SIZE, len(inputs))
        optimizer = torch.optim.Adam(self.parameters(), lr=1e-3, fused=True)
        indices = torch.zeros(batch_size, dtype=torch.long, device=device)
        targets = inputs.new_zeros(len(inputs), len(self.centroids))

        def update() -> None:
            clean = inputs[indices]
            mask = torch.rand_like(clean) > _INPUT_DROPOUT
            embeddings = self.encoder(clean * mask / (1 - _INPUT_DROPOUT))
            loss = F.mse_loss(self.decoder(embeddings), clean)
            if refine:
                log_q = compute_soft_assignment(embeddings, self.centroids).log()
                loss = loss + _KL_WEIGHT * F.kl_div(log_q, targets[indices], reduction="batchmean")
            optimizer.zero_grad()
            loss.backward()
            step_optimizer(optimizer)

        run_update = (
            partial(CapturedFunction(device).run, update) if self.config.use_graphs else update
        )
        while update_count > 0:
            if refine:
                targets.copy_(compute_target_distribution(self.compute_assignment(inputs)))
            order = torch.randperm(len(inputs), device=device)
            # The last batch is filled from the start of the epoch, so that all have one shape.
            batches = torch.cat([order, order[: -len(order) % batch_size]]).split(batch_size)
            for batch in batches[:update_count]:
                indices.copy_(batch)
                run_update()
            update_count -= len(batches)
        optimizer.zero_grad()
