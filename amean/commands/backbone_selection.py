"""Choose between `quicknet` and a pretrained backbone by validation accuracy on the source.

`quicknet` is far more accurate on characters and plain shapes, and pretrained features on
photographs. Image size only suggests which kind the source is.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from amean import __version__
from amean.commands import auto_config
from amean.commands.auto_config import QUICKNET
from amean.commands.inputs import Inputs
from amean.config.settings import Backbone
from amean.data.image_set import ImageSet
from amean.data.task import IndexedDataset, Task
from amean.data.transforms import as_channels, resize
from amean.errors import DataError
from amean.estimator.classifier import BlendedTargetClassifier
from amean.files import compute_digest
from amean.hardware import Hardware
from amean.networks.build import get_stored_size
from amean.networks.feature_cache import compute_weights_fingerprint, load_network_inputs
from amean.networks.vector_cache import VectorCache
from amean.progress import progress_bar
from amean.training.callbacks import ProgressCallback
from amean.training.loop import train
from amean.training.run_config import build_run_config

SMALL_IMAGE_PROBE = Backbone("dinov2_small", "frozen")
"""Represents pretrained backbones on small images, at a sixteenth of SigLIP 2's download."""
_MAX_CLASS_COUNT = 30
_MAX_VALIDATION_SIZE = 240
_MAX_TRAIN_SIZE = 2400
_MAX_PROBE_TRAIN_SIZE = 360
_MAX_STEPS = 600
_SCREENING_STEPS = 120
_MIN_SCREENING_RATIO = 0.6
"""Of the probe's accuracy above chance, which `quicknet` needs in screening for a full trial."""
_SUFFICIENT_ACCURACY = 0.97
"""The accuracy at which small images stay with `quicknet`, and nothing is downloaded."""
_MIN_ODDS_RATIO = 1.5
"""The probe's advantage that small images require, since `quicknet` gains more by adaptation."""
_MIN_MARGIN = 8
"""The number of additional large images that `quicknet` must classify correctly."""


class BackboneSelection(NamedTuple):
    backbone: Backbone
    notes: list[str]


class Sample(NamedTuple):
    indices: np.ndarray
    labels: np.ndarray


class Split(NamedTuple):
    train_split: Sample
    """Classes are interleaved, so every prefix is balanced."""
    validation_split: Sample


def select_backbone(
    inputs: Inputs, default: Backbone, hardware: Hardware, *, read_cache: bool = True
) -> BackboneSelection:
    """Compare the backbones on held-out source images. The target is not used."""
    split = split_source(inputs)
    if split is None:
        return BackboneSelection(default, [])
    images, total = inputs.images, len(split.validation_split.indices)
    split_digest = compute_digest(
        [(images.fingerprint(sample.indices), sample.labels.tolist()) for sample in split]
    )

    def run_cached(function: Callable[..., int], argument: object, *key_parts: str) -> int:
        cache = VectorCache("backbone-trials")
        parts = (__version__, split_digest, str(hardware), repr(argument), *key_parts)
        key = compute_digest(*parts).encode()
        if not (cached := cache.read_vectors([key] if read_cache else [])):
            cached = {key: np.array([function(images, split, argument, hardware)])}
            cache.write_vectors(cached)
        return int(cached[key][0])

    def run_probe(backbone: Backbone) -> int:
        return run_cached(evaluate_probe, backbone, compute_weights_fingerprint(backbone))

    run_quicknet = partial(run_cached, evaluate_quicknet)
    is_small = default == QUICKNET
    if is_small:
        quicknet_correct = run_quicknet(_MAX_STEPS)
        if quicknet_correct >= _SUFFICIENT_ACCURACY * total:
            return BackboneSelection(default, [])
        try:
            probe_correct = run_probe(SMALL_IMAGE_PROBE)
        except DataError as error:
            note = f"A pretrained backbone may suit these images far better, but {error}"
            return BackboneSelection(default, [note])
    else:
        probe_correct = run_probe(default)
        chance_correct = np.bincount(split.validation_split.labels).max()
        threshold = chance_correct + _MIN_SCREENING_RATIO * (probe_correct - chance_correct)
        if total - probe_correct < _MIN_MARGIN or run_quicknet(_SCREENING_STEPS) < threshold:
            return BackboneSelection(default, [])
        quicknet_correct = run_quicknet(_MAX_STEPS)
    pretrained = prefers_pretrained(quicknet_correct, probe_correct, total, is_small=is_small)
    selected = auto_config.get_default_pretrained(hardware) if pretrained else QUICKNET
    note = (
        f"Chose {selected.label}: in a short trial, quicknet classified "
        f"{quicknet_correct / total:.0%} of {total} held-out source images, and pretrained "
        f"features {probe_correct / total:.0%}"
    )
    return BackboneSelection(selected, [note])


def prefers_pretrained(
    quicknet_correct: int, probe_correct: int, total: int, *, is_small: bool
) -> bool:
    def compute_odds(correct_count: int) -> float:
        return (correct_count + 1) / (total - correct_count + 1)

    if is_small:
        return compute_odds(probe_correct) > _MIN_ODDS_RATIO * compute_odds(quicknet_correct)
    return quicknet_correct - probe_correct < _MIN_MARGIN


def split_source(inputs: Inputs) -> Split | None:
    """Distinct images, ordered by digest. None unless two classes have three images each."""
    source = inputs.source
    members = defaultdict(list)
    for row in np.unique(inputs.images.digests[source.indices], return_index=True)[1]:
        members[source.labels[row]].append(source.indices[row])
    classes = [indices for indices in members.values() if len(indices) >= 3][:_MAX_CLASS_COUNT]
    if len(classes) < 2:
        return None
    train_items, validation_items = [], []
    for label, indices in enumerate(classes):
        count = min(len(indices) // 3, _MAX_VALIDATION_SIZE // len(classes))
        validation_items += [(rank, label, i) for rank, i in enumerate(indices[:count])]
        train_indices = indices[count : count + _MAX_TRAIN_SIZE]
        train_items += [(rank, label, i) for rank, i in enumerate(train_indices)]
    tables = (np.array(sorted(t)[:_MAX_TRAIN_SIZE]) for t in (train_items, validation_items))
    return Split(*(Sample(table[:, 2].copy(), table[:, 1].copy()) for table in tables))


def evaluate_quicknet(images: ImageSet, split: Split, max_steps: int, hardware: Hardware) -> int:
    """The number of validation images that a briefly trained `quicknet` classifies correctly."""
    train_split, validation_split = split
    indices = np.concatenate([train_split.indices, validation_split.indices])
    chunks = IndexedDataset(images.pixels, indices, torch.device("cpu")).chunks(8)
    resized = torch.cat([resize(as_channels(chunk), get_stored_size(QUICKNET)) for chunk in chunks])
    pixels = resized.round().byte().permute(0, 2, 3, 1).contiguous().numpy()
    source, target = np.split(np.arange(len(pixels)), [len(train_split.indices)])
    task = Task.from_arrays(pixels, None, source, train_split.labels, target, hardware.device)
    steps = min(max_steps, 60 + 3 * len(source))
    overrides = {"train.steps": steps, "train.heavy_distortion": False}
    config = build_run_config("source_only", QUICKNET, overrides=overrides)
    with progress_bar("Trying quicknet", steps) as advance:
        network = train(task, config, hardware, [ProgressCallback(advance)]).network
    predicted = network.logits(task.target).argmax(1).cpu().numpy()
    return int((predicted == validation_split.labels).sum())


def evaluate_probe(images: ImageSet, split: Split, backbone: Backbone, hardware: Hardware) -> int:
    """The number of validation images that an LDA of frozen features classifies correctly."""
    train_split, validation_split = split
    labels = train_split.labels[:_MAX_PROBE_TRAIN_SIZE]
    indices = np.concatenate([train_split.indices[: len(labels)], validation_split.indices])
    subset = ImageSet(images.pixels[indices], images.digests[indices])
    features, validation_features = np.split(
        load_network_inputs(subset, backbone, hardware), [len(labels)]
    )
    predicted = BlendedTargetClassifier().fit(features, labels).predict(validation_features)
    return int((predicted == validation_split.labels).sum())
