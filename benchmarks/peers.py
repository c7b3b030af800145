"""RevGrad and DAN on `lenet`, from arrays to the target's labels, against skada and pytorch-adapt.

All train on the same images for the same number of steps, in fp32 and without augmentation.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from amean.config.settings import Backbone
from amean.hardware import choose_hardware
from amean.networks.small import lenet
from amean.training.loop import train
from amean.training.run_config import build_run_config
from benchmarks.synthetic_data import make_noise_task
from benchmarks.timing import Job, Row, time_jobs

_STEP_COUNT, _BATCH_SIZE = 60, 64
_IMAGE_COUNT = _STEP_COUNT * _BATCH_SIZE


def _build_amean_job(method: str) -> Job:
    hardware = choose_hardware(precision="fp32")
    task = make_noise_task(_IMAGE_COUNT, 32, hardware.device)
    overrides = {
        "train.steps": _STEP_COUNT,
        "train.batch_size": _BATCH_SIZE,
        "train.distortion": "none",
    }
    overrides["train.source_part"] = 0
    config = build_run_config(method, Backbone.parse("lenet"), overrides=overrides)

    def job() -> Tensor:
        network = train(task, config, hardware).network
        with hardware.autocast():
            return network.logits(task.target).argmax(1).cpu()

    return job


def _make_data() -> tuple[Tensor, Tensor]:
    task = make_noise_task(_IMAGE_COUNT, 32, torch.device("cpu"))
    pixels = task.source.gather_samples(torch.arange(_IMAGE_COUNT))
    return pixels.permute(0, 3, 1, 2).contiguous() / 127.5 - 1, task.source_labels


def _build_discriminator() -> nn.Module:
    return nn.Sequential(nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 1), nn.Flatten(0))


class _SkadaModule(nn.Module):
    def __init__(self, layers: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.layers, self.head = layers, head

    def forward(self, X: Tensor, sample_weight: Any = None) -> Any:
        return self.head(self.layers(X))


def _build_skada_job(method: str) -> Job:
    from skada.deep import DAN, DANN
    from skada.deep.modules import DomainClassifier

    images, labels = (part.numpy() for part in _make_data())
    both = np.concatenate([images, images]), np.concatenate([labels, np.full(_IMAGE_COUNT, -1)])
    domains = np.repeat([1, -2], _IMAGE_COUNT)
    options: dict[str, Any] = {"batch_size": _BATCH_SIZE, "max_epochs": 1, "train_split": None}
    options |= {"optimizer": torch.optim.Adam, "lr": 1e-3, "device": choose_hardware().device}

    def job() -> Any:
        network = lenet(10)
        module = _SkadaModule(network.extractor, network.head)
        if method == "revgrad":
            critic = DomainClassifier(num_features=100)
            model = DANN(module, "layers", domain_classifier=critic, verbose=0, **options)
        else:
            model = DAN(module, "layers", verbose=0, **options)
        model.fit(*both, sample_domain=domains)
        assert len(model.history[-1]["batches"]) == _STEP_COUNT
        return model.predict(images, sample_domain=domains[_IMAGE_COUNT:])

    return job


def _build_pytorch_adapt_job(method: str) -> Job:
    from pytorch_adapt import datasets, hooks, layers

    (images, labels), device = _make_data(), choose_hardware().device
    source = datasets.SourceDataset(TensorDataset(images, labels))
    both = datasets.CombinedSourceAndTargetDataset(source, datasets.TargetDataset(images))

    def job() -> Tensor:
        network = lenet(10).to(device)
        models = {"G": network.extractor, "C": network.head}
        if method == "revgrad":
            models["D"] = _build_discriminator().to(device)
        optimizers = [torch.optim.Adam(model.parameters()) for model in models.values()]
        mmd = layers.MMDLoss(layers.utils.get_kernel_scales(-2, 2, 5), mmd_type="quadratic")
        hook = (
            hooks.DANNHook(optimizers)
            if method == "revgrad"
            else hooks.AlignerPlusCHook(optimizers, loss_fn=mmd)
        )
        for batch in DataLoader(both, _BATCH_SIZE, shuffle=True):
            hook(models | {name: value.to(device) for name, value in batch.items()})
        with torch.no_grad():
            parts = [network(part.to(device)).logits for part in images.split(128)]
        return torch.cat(parts).argmax(1).cpu()

    return job


def iterate_rows(temporary_directory: Path) -> Iterator[Row]:
    for method in ("revgrad", "dan"):
        *peer_times, amean_seconds = time_jobs(
            [
                partial(job, method)
                for job in (_build_skada_job, _build_pytorch_adapt_job, _build_amean_job)
            ]
        )
        seconds, name = min(zip(peer_times, ("skada", "pytorch-adapt"), strict=True))
        yield f"{method} end to end, lenet, fp32", name, seconds, amean_seconds
