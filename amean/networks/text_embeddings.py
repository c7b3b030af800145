"""Text embeddings of class names, cached on disk by prompt."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from amean.config.settings import Backbone
from amean.errors import DataError
from amean.files import compute_digest
from amean.networks import siglip
from amean.networks.feature_cache import compute_weights_fingerprint
from amean.networks.vector_cache import VectorCache

_CACHE_VERSION = 2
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
        f"text-{compute_digest(_CACHE_VERSION, compute_weights_fingerprint(backbone))}"
    )
    vectors = cache.read_vectors(keys.values())
    if missing := [prompt for prompt, key in keys.items() if key not in vectors]:
        sequences = dict(zip(missing, siglip.tokenize_texts(backbone, missing), strict=True))
        for name, group in zip(class_names, prompts, strict=True):
            _check_token_count(name, max(len(sequences.get(prompt, ())) for prompt in group))
        embeddings = siglip.encode_tokens(backbone, list(sequences.values())).numpy()
        computed = dict(zip((keys[prompt] for prompt in missing), embeddings, strict=True))
        cache.write_vectors(computed)
        vectors |= computed
    means = [np.mean([vectors[keys[prompt]] for prompt in group], axis=0) for group in prompts]
    return F.normalize(torch.from_numpy(np.stack(means)))


def _check_token_count(class_name: str, token_count: int) -> None:
    if token_count > siglip.CONTEXT_LENGTH:
        raise DataError(
            f"the description of class {class_name!r} has {token_count} tokens with the template "
            f"{_TEMPLATE!r}, and the text encoder reads at most {siglip.CONTEXT_LENGTH}. "
            "Shorten it, or split it into several rows of --class-descriptions, which are averaged"
        )
