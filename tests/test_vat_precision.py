"""Under bf16 autocast, each backbone's default VAT agrees with VAT in fp32."""

import pytest
import torch

from amean.config.settings import Backbone, Recipe
from amean.losses.prediction import compute_kl_divergence
from amean.losses.vat import compute_vat_logits, is_resolved_by_bf16
from amean.networks.build import build_classifier
from amean.training.run_config import build_run_config
from tests.helpers import TINY


def list_default_perturbations(backbone, families):
    configs = (
        build_run_config(method, backbone, Recipe(family, schedule))
        for method in ("amean", "vada", "dirt_t")
        for family in families
        for schedule in ("quick", "paper")
    )
    return sorted({(config.settings.vat_radius, config.settings.vat_probe) for config in configs})


@pytest.mark.parametrize(
    ("label", "shape"),
    [
        ("lenet", (16, 3, 32, 32)),
        ("quicknet", (16, 3, 32, 32)),
        ("convnet", (4, 3, 32, 32)),
        ("resnet50-frozen", (16, 2048)),
        (f"{TINY}-fine-tuned", (2, 3, 128, 128)),
    ],
)
def test_default_vat_agrees_with_fp32(label, shape):
    backbone = Backbone.parse(label)
    families = ["alexnet", "fine-tuned"] if backbone.mode == "fine-tuned" else [backbone.family]
    network = build_classifier(backbone, 10, shape[-1], with_weights=False)
    for layer in network.modules():  # dropout would hide the perturbation's effect
        if isinstance(layer, torch.nn.Dropout | torch.nn.Dropout2d):
            layer.eval()
    inputs = torch.randn(shape) if len(shape) == 4 else network.inputs(torch.rand(shape))

    def compute_loss(radius, probe, bf16):
        torch.manual_seed(1)
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, bf16, cache_enabled=False):
            logits = network(inputs).logits
            with torch.enable_grad():
                pair = compute_vat_logits(network, inputs, logits, radius, probe)
        return compute_kl_divergence(*(part.double() for part in pair)).item()

    for radius, probe in list_default_perturbations(backbone, families):
        actual, expected = (compute_loss(radius, probe, bf16) for bf16 in (True, False))
        assert actual == pytest.approx(expected, rel=0.25), (radius, probe)


@pytest.mark.parametrize("norm", [1 / 58, 1.0, 3.5, 10.0])
def test_a_perturbation_counted_as_resolved_survives_rounding(norm):
    inputs, noise = torch.randn(2, 1, 3, 227, 227)
    perturbation = norm * noise / noise.norm()
    rounded = (inputs + perturbation).bfloat16().float() - inputs.bfloat16().float()
    cosine = torch.cosine_similarity(rounded.flatten(), perturbation.flatten(), dim=0)
    assert is_resolved_by_bf16(norm, inputs) == (cosine > 0.9)
