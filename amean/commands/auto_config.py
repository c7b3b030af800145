"""Choose a method, a backbone and a schedule that suit the images and the hardware."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

from amean.commands.inputs import Inputs
from amean.config.defaults import get_default_training
from amean.config.settings import EMBEDDINGS, SMALL_NETWORKS, Backbone, Recipe
from amean.data.embedding_rows import EmbeddingSpec
from amean.data.images import ImageSource, get_image_size
from amean.errors import ConfigError, DataError
from amean.estimator import MIN_TARGET_SIZE
from amean.hardware import Hardware
from amean.methods import list_method_names
from amean.networks import siglip
from amean.networks.build import get_stored_size

MAX_SMALL_IMAGE_SIZE = 64
QUICKNET = Backbone("quicknet", "scratch")
DEFAULT_PRETRAINED = Backbone("siglip2_base", "frozen")


def get_default_pretrained(hardware: Hardware) -> Backbone:
    """SigLIP 2 at its native 224 pixels on CUDA. Elsewhere 160 pixels halve the time."""
    is_cuda = hardware.device.type == "cuda"
    return Backbone("siglip2_base_224", "frozen") if is_cuda else DEFAULT_PRETRAINED


def choose_embedding_backbone(spec: EmbeddingSpec) -> Backbone:
    """A SigLIP 2 that `embed` ran with its published weights keeps its text encoder."""
    name = spec.encoder.removesuffix("-frozen")
    if name in siglip.IMAGE_SIZES and spec.weights_fingerprint == siglip.REVISION:
        return Backbone(name, "frozen")
    return EMBEDDINGS


def choose_method(name: str | None, settings: Collection[str]) -> str:
    """`name`, else the method that a setting such as `amean.gamma` belongs to."""
    sections = (key.partition(".")[0] for key in settings)
    return name or next((s for s in sections if s in list_method_names()), "amean_plus")


def _iterate_sizes(image_sources: Sequence[ImageSource]) -> Iterator[tuple[int, int]]:
    for image_source in image_sources:
        with suppress(DataError):  # decoding reports unreadable images
            yield get_image_size(image_source)


def are_images_small(image_sources: Sequence[ImageSource]) -> bool:
    """By the median area of a sample of at most 200."""
    sample = image_sources[:: len(image_sources) // 200 + 1]
    areas = [width * height for width, height in _iterate_sizes(sample)]
    return not areas or median(areas) <= MAX_SMALL_IMAGE_SIZE**2


def choose_backbone(
    name: str | None,
    frozen: bool | None,
    weights: Path | None,
    source: Sequence[ImageSource],
    pretrained: Backbone = DEFAULT_PRETRAINED,
) -> Backbone:
    if name is None:
        if not weights and frozen is not False:
            return QUICKNET if frozen is None and are_images_small(source) else pretrained
        name = "resnet50"
    if name in SMALL_NETWORKS:
        if frozen is not None or weights:
            raise ConfigError(f"{name} trains from scratch: it has no weights to load or freeze")
        return Backbone(name, "scratch")
    return Backbone(
        name, "fine-tuned" if frozen is False else "frozen", str(weights) if weights else None
    )


def choose_size(backbone: Backbone, image_sources: Sequence[ImageSource]) -> int:
    """The image size to decode at. A frozen backbone upsamples equal squares, which saves disk."""
    default_size, sizes = get_stored_size(backbone), _iterate_sizes(image_sources)
    width, height = next(sizes, (default_size, default_size))
    is_smaller = backbone.mode == "frozen" and width == height < default_size
    return width if is_smaller and all(size == (width, width) for size in sizes) else default_size


def choose_schedule(recipe: Recipe, source_size: int, hardware: Hardware) -> dict[str, int]:
    """The quick schedule with class-balanced batches, up to four times as long for a large source.

    Where the whole network trains, CUDA gets five times the steps.
    """
    quick = get_default_training(recipe)
    batch_size = min(quick.batch_size, max(8, source_size))
    steps = min(max(quick.steps, 5 * source_size // batch_size), 4 * quick.steps)
    factor = 5 if hardware.device.type == "cuda" and recipe.family != "frozen" else 1
    return {
        "train.steps": factor * steps,
        "train.batch_size": batch_size,
        "train.balance_classes": True,
    }


def check_target_size(inputs: Inputs) -> str | None:
    """The reason why the target is too small to adapt to, if it is."""
    distinct_count = len(set(inputs.images.digests[inputs.target.indices]))
    min_count = max(MIN_TARGET_SIZE, len(inputs.classes))
    if distinct_count >= min_count:
        return None
    return (
        f"The target has {distinct_count} distinct image(s), and adaptation needs {min_count}: "
        "the model is trained on the source alone"
    )
