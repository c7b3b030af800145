"""Checkpoints load completely or are rejected, and so are timm names."""

import importlib
import os

import pytest
import timm
import torch
from safetensors.torch import save_file, save_model

from amean.config.settings import Backbone
from amean.errors import ConfigError, DataError
from amean.networks import pretrained
from amean.networks.pretrained import load_pretrained, validate_backbone
from tests.helpers import TINY


@pytest.fixture
def state_dict():
    network = timm.create_model(TINY)
    return {
        key: torch.rand_like(value.float()).to(value) for key, value in network.state_dict().items()
    }


def add_prefix(prefix, state_dict):
    return {prefix + key: value for key, value in state_dict.items()}


def load(checkpoint, name=TINY):
    torch.save(checkpoint, "weights.pt")
    torch.manual_seed(1)
    return load_pretrained(Backbone(name, "frozen", "weights.pt")).network.state_dict()


@pytest.mark.parametrize("prefix", ["model.", "backbone.", "module.encoder_q."])
def test_a_prefixed_checkpoint_loads_like_a_plain_one(prefix, state_dict):
    load(state_dict)
    expected_rng_state = torch.get_rng_state()
    checkpoint = add_prefix(prefix, state_dict) | {"projector.weight": torch.ones(2)}
    for container in (checkpoint, {"state_dict": checkpoint, "epoch": 3}, {"net": checkpoint}):
        loaded = load(container)
        assert loaded.keys() == state_dict.keys() - {"fc.weight", "fc.bias"}
        assert all(torch.equal(value, state_dict[key]) for key, value in loaded.items())
        assert torch.equal(torch.get_rng_state(), expected_rng_state)


def test_a_checkpoint_needs_no_classifier_and_no_batch_counters(state_dict):
    subset = {k: v for k, v in state_dict.items() if "fc." not in k and "num_batches" not in k}
    assert torch.equal(load(subset)["conv1.0.weight"], state_dict["conv1.0.weight"])


def test_an_incomplete_or_ambiguous_checkpoint_is_rejected(state_dict):
    key = "layer1.0.conv1.weight"
    cases = [
        ({"other.weight": torch.ones(2)}, "tensors would stay unset.*other.weight"),
        ({k: v for k, v in state_dict.items() if k != key}, f"1 of .* unset: {key}"),
        ({k: v for k, v in state_dict.items() if "running" not in k}, "unset.*running_mean"),
        (state_dict | {key: torch.ones(2)}, "size mismatch"),
        (state_dict | {key: state_dict[key] * torch.nan}, f"NaN or infinite values in {key}"),
        (state_dict | {"layer1.1.conv1.weight": torch.ones(2)}, "deeper network"),
        ({"student": state_dict, "teacher": state_dict}, "each of student., teacher."),
        ({"epoch": 3}, "no tensors"),
    ]
    for checkpoint, message in cases:
        with pytest.raises(DataError, match=rf"(?s)from weights\.pt: .*{message}"):
            load(checkpoint)


def test_tied_weights_may_be_stored_once():
    network = timm.create_model("coat_lite_tiny")
    save_model(network, "coat.safetensors")
    loaded = load_pretrained(Backbone("coat_lite_tiny", "frozen", "coat.safetensors")).network
    expected = network.state_dict()
    assert all(torch.equal(value, expected[key]) for key, value in loaded.state_dict().items())


def test_a_hub_name_of_a_timm_model_is_rebuilt_offline(state_dict):
    save_file(state_dict, "tiny.safetensors")
    backbone = Backbone(f"hf-hub:timm/{TINY}.r160_in1k", "frozen", "tiny.safetensors")
    validate_backbone(backbone)
    assert load_pretrained(backbone, with_weights=False).feature_dim == 96


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf-hub:owner/model", "Name its architecture"),
        ("local-dir:model", "Name its architecture"),
        ("gemma4_vit_167m_enc", "such as gemma4_vit_167m$"),
        ("resnet50.unknown_tag", "timm model's name"),
        ("timm/resnet18", "timm model's name"),
        ("resnet200", "no published weights"),
    ],
)
def test_unsupported_names_are_rejected(name, message):
    with pytest.raises(ConfigError, match=message):
        validate_backbone(Backbone(name, "frozen"))


def test_a_model_without_pooled_features_is_rejected(monkeypatch):
    network = timm.create_model(TINY, num_classes=0, global_pool="")
    monkeypatch.setattr(pretrained, "_build_timm", lambda name, weights: network)
    with pytest.raises(ConfigError, match=r"returns shape \(1, 96, 5, 5\)"):
        validate_backbone(Backbone(TINY, "frozen"))


@pytest.mark.parametrize(("seconds", "expected"), [("1500000000", "2147483"), ("30", "30")])
def test_a_hub_timeout_is_capped_at_the_limit_of_epoll(seconds, expected, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", seconds)
    importlib.reload(importlib.import_module("amean"))
    assert os.environ["HF_HUB_ETAG_TIMEOUT"] == expected
