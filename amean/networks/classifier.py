"""The interface of every backbone: a feature extractor F and a classifier C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from amean.data.task import IndexedDataset


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Classifier(nn.Module):
    """logits = head(extractor(x)), where x = inputs(stored samples). VAT perturbs x."""

    def __init__(
        self,
        inputs: nn.Module,
        extractor: nn.Module,
        head: nn.Module,
        feature_dim: int,
        class_count: int,
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.extractor = extractor
        self.head = head
        self.feature_dim = feature_dim
        self.class_count = class_count
        self.is_compiled = False
        """Whether passes in training mode go through `torch.compile`."""

    def forward(self, inputs: Tensor) -> Output:
        """Return (N, feature_dim) features and (N, class_count) logits, always in fp32."""
        if self.training and self.is_compiled:
            return _compile_forward()(self, inputs)
        return self._forward_eagerly(inputs)

    def _forward_eagerly(self, inputs: Tensor) -> Output:
        features = self.extractor(inputs)
        return Output(features.float(), self.head(features).float())

    @torch.no_grad()
    def stream(self, dataset: IndexedDataset) -> Iterator[Output]:
        """Yield the outputs for successive chunks of `dataset`, in evaluation mode."""
        values_per_chunk = 12_800_000 if dataset.device.type == "cuda" else 400_000
        with use_eval_mode(self):
            for chunk in dataset.chunks(max(32, values_per_chunk // dataset.sample_shape.numel())):
                yield self(self.inputs(chunk))

    def outputs(self, dataset: IndexedDataset) -> Output:
        """Return the features and logits of all samples, on the host."""
        return Output(*(torch.cat(part).cpu() for part in zip(*self.stream(dataset), strict=True)))

    def logits(self, dataset: IndexedDataset) -> Tensor:
        """Return the logits of all samples, on the network's device."""
        return torch.cat([output.logits for output in self.stream(dataset)])


@cache
def _compile_forward() -> Callable[[Classifier, Tensor], Output]:
    return torch.compile(Classifier._forward_eagerly, dynamic=False)


@contextmanager
def use_eval_mode(network: nn.Module) -> Iterator[None]:
    was_training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)


def list_batch_norm_layers(network: nn.Module) -> list[Any]:
    """Return the layers that currently update running statistics."""
    return [layer for layer in network.modules() if vars(layer).get("track_running_stats")]


@contextmanager
def fixed_statistics(network: nn.Module) -> Iterator[None]:
    """Let BatchNorm normalize by batch statistics without updating its running statistics."""
    layers = list_batch_norm_layers(network)
    for layer in layers:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True
