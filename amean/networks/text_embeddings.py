"""Text embeddings of class names, cached on disk by prompt."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from amean.config.settings import Backbone
from amean.files import compute_digest
from amean.networks import siglip
from amean.networks.feature_cache import compute_weights_fingerprint
from amean.networks.vector_cache import VectorCache

_TEMPLATE = "this is a photo of {}."


def build_prompt(text: str) -> str:
    """Split snake_case and camelCase into words, and fill in the template."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text).split()
    return _TEMPLATE.format(" ".join(words).rstrip(".").lower())


def embed_class_names(
    backbone: Backbone,
    class_names: Sequence[str],
    descriptions: Mapping[str, Sequence[str]] | None = None,
) -> Tensor | None:
    """(C, D) unit-length embeddings, or None if `backbone` has no text encoder.

    A class in `descriptions` gets the mean embedding of those, in place of its name's.
    """
    if not siglip.supports_zero_shot(backbone):
        return None
    texts = [(descriptions or {}).get(name) or [name] for name in class_names]
    prompts = [[build_prompt(text) for text in class_texts] for class_texts in texts]
    keys = {prompt: compute_digest(prompt).encode() for group in prompts for prompt in group}
    cache = VectorCache(
        f"text-{compute_digest(siglip.REPOSITORY, compute_weights_fingerprint(backbone))}"
    )
    vectors = cache.read_vectors(keys.values())
    if missing := [prompt for prompt, key in keys.items() if key not in vectors]:
        embeddings = siglip.encode_texts(backbone, missing).numpy()
        computed = dict(zip((keys[prompt] for prompt in missing), embeddings, strict=True))
        cache.write_vectors(computed)
        vectors |= computed
    means = [np.mean([vectors[keys[prompt]] for prompt in group], axis=0) for group in prompts]
    return F.normalize(torch.from_numpy(np.stack(means)))
