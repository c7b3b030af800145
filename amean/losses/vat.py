"""Virtual adversarial training (VAT; Miyato et al., 2018)."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from amean.losses.prediction import compute_kl_divergence
from amean.networks.classifier import Classifier, fixed_statistics

_BF16_EPSILON = torch.finfo(torch.bfloat16).eps


def _normalize_samples(vectors: Tensor) -> Tensor:
    """Scale each sample to unit L2 norm without underflow. A zero sample stays zero."""
    dims = tuple(range(1, vectors.ndim))
    scaled = vectors / vectors.abs().amax(dims, keepdim=True).clamp_min(torch.finfo().tiny)
    return scaled * scaled.square().sum(dims, keepdim=True).clamp_min(1).rsqrt()


def compute_adversarial_direction(
    predict: Callable[[Tensor], Tensor], inputs: Tensor, logits: Tensor, probe: float
) -> Tensor:
    """Return the unit gradient of KL(P(x) || P(x + r)) at a random r with norm `probe`."""
    # Sampled in memory order, which is several times faster for channels-last images.
    noise = torch.randn(inputs.numel(), device=inputs.device, dtype=inputs.dtype)
    direction = _normalize_samples(noise.as_strided(inputs.shape, inputs.stride()))
    probed = (inputs.detach() + probe * direction).requires_grad_()
    (gradient,) = torch.autograd.grad(compute_kl_divergence(logits, predict(probed)), probed)
    return _normalize_samples(gradient)


def is_resolved_by_bf16(norm: float, inputs: Tensor) -> bool:
    """Whether a perturbation with this L2 norm exceeds bf16's spacing at a typical input.

    Normalized pixels have a magnitude of about 1 each, and frozen features have unit norm.
    """
    input_norm = inputs.shape[1:].numel() ** 0.5 if inputs.ndim > 2 else 1.0
    return bool(norm >= _BF16_EPSILON * input_norm)


def compute_vat_logits(
    network: Classifier, inputs: Tensor, logits: Tensor, radius: float, probe: float
) -> tuple[Tensor, Tensor]:
    """Return the logits at `inputs`, and at distance `radius` in the adversarial direction.

    If bf16 would round the perturbation away, all passes run in fp32, and that includes a new one
    for `logits`. No pass updates BatchNorm's running statistics.
    """
    needs_fp32 = not is_resolved_by_bf16(min(radius, probe), inputs)
    precision = torch.autocast(inputs.device.type, enabled=False) if needs_fp32 else nullcontext()
    with fixed_statistics(network), precision:
        if needs_fp32:
            with torch.no_grad():
                logits = network(inputs).logits
        direction = compute_adversarial_direction(
            lambda probed: network(probed).logits, inputs, logits, probe
        )
        return logits, network(inputs + radius * direction).logits


def compute_vat_losses(
    network: Classifier,
    inputs: Tensor,
    logits: Tensor,
    *,
    source_weight: float,
    target_weight: float,
    radius: float,
    probe: float,
    target_factor: Tensor | float = 1.0,
    separate_statistics: bool = False,
) -> dict[str, Tensor]:
    """weight * KL(stopgrad P(x) || P(x + radius * direction)) for each half with a nonzero weight.

    Args:
        inputs: (2N, ...), the source half first.
        logits: (2N, C), the network's output for `inputs`.
        target_factor: a schedule's value, which multiplies `target_weight`.
        separate_statistics: whether each half has its own passes. Otherwise they share them.
    """
    halves = {"vat_source": source_weight, "vat_target": target_weight}
    weights = {name: weight for name, weight in halves.items() if weight}
    if not weights:
        return {}
    half = len(inputs) // 2
    used = slice(0 if source_weight else half, None if target_weight else half)
    pass_size = half if separate_statistics else len(inputs)
    passes = zip(inputs[used].split(pass_size), logits[used].split(pass_size), strict=True)
    results = [compute_vat_logits(network, *pair, radius, probe) for pair in passes]
    clean, adversarial = (torch.cat(parts).split(half) for parts in zip(*results, strict=True))
    losses = {
        name: weight * compute_kl_divergence(*pair)
        for (name, weight), *pair in zip(weights.items(), clean, adversarial, strict=True)
    }
    if target_weight:
        losses["vat_target"] = target_factor * losses["vat_target"]
    return losses
