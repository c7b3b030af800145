"""Backbones, recipes, and the training settings that every method shares."""

from dataclasses import dataclass
from typing import Annotated, Literal

from amean.config.schema import Count, Fraction, Positive, Range, Weight
from amean.errors import ConfigError

Precision = Literal["auto", "bf16", "fp32"]
Schedule = Literal["quick", "paper"]
Distortion = Literal["none", "shape", "shape_and_colour"]
Compilation = Literal["auto", "none", "kernels", "graphs"]
Mode = Literal["scratch", "frozen", "fine-tuned"]
Family = Literal["lenet", "convnet", "quicknet", "frozen", "alexnet", "fine-tuned"]
SubTargets = Annotated[int, Range(1, 100)] | Literal["auto"]

SMALL_NETWORKS = ("lenet", "convnet", "quicknet")


@dataclass(frozen=True)
class Backbone:
    name: str
    mode: Mode
    weights: str | None = None
    """A file of pretrained weights to load instead of the published ones."""

    @classmethod
    def parse(cls, label: str, key_path: str = "backbone") -> "Backbone":
        """Read a small network's name, `NAME-frozen` or `NAME-fine-tuned`."""
        if label in SMALL_NETWORKS:
            return cls(label, "scratch")
        for mode in ("frozen", "fine-tuned"):
            name = label.removesuffix(f"-{mode}")
            if name not in (label, "", *SMALL_NETWORKS):
                return cls(name, mode)
        raise ConfigError(
            f"{key_path}: expected {', '.join(SMALL_NETWORKS)}, NAME-frozen or NAME-fine-tuned, "
            f"got {label!r}"
        )

    @property
    def label(self) -> str:
        return self.name if self.mode == "scratch" else f"{self.name}-{self.mode}"

    @property
    def family(self) -> Family:
        """The group of backbones that share default settings."""
        if self.mode == "scratch":
            families: dict[str, Family] = {"lenet": "lenet", "quicknet": "quicknet"}
            return families.get(self.name, "convnet")
        return "alexnet" if self.label == "alexnet-fine-tuned" else self.mode


EMBEDDINGS = Backbone("embeddings", "frozen")
"""Stands for an outside encoder, whose embeddings are the input."""


@dataclass(frozen=True)
class Recipe:
    """The inputs of the default settings, which exclude the data set and the source."""

    family: Family
    schedule: Schedule = "quick"
    sub_targets: int | None = None
    """The number of domains in the blend, if the benchmark states it."""

    @property
    def small(self) -> bool:
        return self.family in SMALL_NETWORKS


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    steps: Count
    """The number of training steps."""
    batch_size: Annotated[int, Range(2, 65_536)]
    """The number of images in each half of a batch, source and target."""
    balance_classes: bool = False
    """Whether each source class is sampled equally often."""
    optimizer: Literal["adam", "sgd"]
    """The optimizer of every module."""
    lr: Positive
    """The learning rate of layers that are not pretrained."""
    pretrained_lr_scale: Weight = 0.1
    """The learning rate of pretrained layers, as a multiple of lr."""
    lr_schedule: Literal["constant", "inverse", "cosine", "trapezoid"]
    """The decay of the learning rate."""
    momentum: Annotated[float, Range(0, 0.999)] = 0.9
    """SGD's momentum, or Adam's beta1."""
    weight_decay: Fraction = 0.0
    """The coefficient of the L2 penalty."""
    distortion: Literal["auto", Distortion] = "none"
    """The source augmentation of small networks; auto keeps colour if it predicts the class."""
    heavy_distortion: bool = False
    """Whether source augmentation adds edge distractors, morphology, solarization and shading."""
    source_part: Annotated[float, Range(0, 0.9)] = 0.0
    """The fraction of steps on the source alone, in methods without a schedule of their own."""
    augment_target: bool = False
    """Whether target images get the source's augmentation, in methods without their own."""
    separate_statistics: bool = False
    """Whether BatchNorm normalizes source and target separately, and predicts with the target's."""
    discriminator_width: Annotated[int, Range(1, 16_384)]
    """The number of units in each hidden layer of the discriminator."""
    evaluations: Count
    """The number of points on the accuracy curve, which never affect the weights."""
    compile: Compilation = "none"
    """auto replays steps as CUDA graphs, graphs forces that, and kernels adds torch.compile."""
