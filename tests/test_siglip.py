"""A tiny random SigLIP checkpoint, against transformers' implementation and through `adapt`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn import functional as F

import amean
from amean.config.settings import Backbone
from amean.errors import AmeanError
from amean.networks import siglip
from amean.networks.feature_cache import build_frozen_encoder
from amean.networks.text_embeddings import build_prompt, embed_class_names
from amean.networks.vector_cache import VectorCache
from tests.helpers import CLASSES

VOCABULARY = ["<pad>", "<unk>", "photo", "horizontal", "bar", *CLASSES]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    directory = tmp_path_factory.mktemp("siglip")
    tower = {"hidden_size": 16, "intermediate_size": 64, "num_attention_heads": 2}
    tower |= {"num_hidden_layers": 2}
    text = tower | {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(text_config=text, vision_config=tower)
    model = transformers.SiglipModel(config).eval().requires_grad_(False)
    model.save_pretrained(directory)
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(VOCABULARY)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))
    return model, str(directory / "model.safetensors")


@pytest.fixture(autouse=True)
def _tiny_architecture(monkeypatch):
    monkeypatch.setattr(siglip, "ARCHITECTURE", {"embed_dim": 16, "depth": 2, "num_heads": 2})
    monkeypatch.setattr(siglip, "INNER_BLOCKS", (1,))


def test_both_towers_match_transformers(reference):
    model, weights = reference
    backbone, pixels = Backbone("siglip2_base_224", "frozen", weights), torch.randn(2, 3, 224, 224)
    features = siglip.build_image_encoder(backbone, with_weights=True)(pixels)
    torch.testing.assert_close(
        features, model.vision_model(pixels).pooler_output, atol=5e-3, rtol=0
    )
    expected = model.text_model(F.pad(torch.tensor([[3, 4]]), (0, 62))).pooler_output
    actual = siglip.encode_tokens(backbone, siglip.tokenize_texts(backbone, ["Horizontal bar"]))
    torch.testing.assert_close(actual, F.normalize(expected), atol=1e-3, rtol=0)


def test_inner_blocks_follow_the_final_features(reference):
    model, weights = reference
    backbone = Backbone("siglip2_base_224", "frozen", weights)
    images = torch.randint(256, (2, 224, 224, 3), dtype=torch.uint8)
    plain, extended = (build_frozen_encoder(backbone, inner_blocks=b) for b in [(), (2, 1)])
    assert plain.state_dict().keys() == extended.state_dict().keys()
    final, *blocks = extended(images).chunk(3, dim=1)
    assert torch.equal(final, plain(images))
    tokens = model.vision_model.embeddings(plain[0](images))
    for layer, actual in zip(model.vision_model.encoder.layers, blocks[::-1], strict=True):
        tokens = layer(tokens, None)
        torch.testing.assert_close(actual, F.layer_norm(tokens, [16]).mean(1), atol=1e-3, rtol=0)


def test_a_description_is_never_truncated(reference):
    backbone = Backbone("siglip2_base", "frozen", reference[1])
    longest = "bar " * 58  # the template adds 6 tokens
    assert embed_class_names(backbone, CLASSES, {"both": [longest]}).shape == (3, 16)
    with pytest.raises(AmeanError, match="class 'both' has 65 tokens"):
        embed_class_names(backbone, CLASSES, {"both": ["bar", f"{longest} bar"]})


def test_prompts_split_identifiers_into_words():
    assert build_prompt("Desk_Lamp") == build_prompt("deskLamp") == "this is a photo of desk lamp."


def test_zero_shot_uses_descriptions_and_is_stored_without_the_text_encoder(
    reference, domains, monkeypatch
):
    weights = reference[1]
    Path("descriptions.csv").write_text('class,description\nacross,"horizontal, bar"\n')
    options = {"backbone": "siglip2_base", "weights": weights, "steps": 2, "track": False}
    options |= {"method": "zero_shot", "class_descriptions": "descriptions.csv"}
    result = amean.adapt(domains / "black", domains / "red", "out", **options)
    backbone = Backbone("siglip2_base", "frozen", weights)
    expected = embed_class_names(backbone, ["horizontal, bar", *CLASSES[1:]])
    monkeypatch.setattr(siglip, "_open_checkpoint", None)
    stream = amean.predict("out", domains / "red")
    torch.testing.assert_close(stream._model.network.head.weight, 100 * expected)
    assert [p.label for p in stream] == [p.label for p in result.predictions]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_descriptions": {"acros": "a bar"}}, "classes that the source lacks:\\s+'acros'"),
        ({"class_descriptions": {"both": "a cross"}, "backbone": "lenet"}, "needs a text encoder"),
        ({"method": "zero_shot", "backbone": "lenet"}, "does not support the backbone lenet"),
        ({"backbone": "siglip2_base", "weights": "absent"}, "cannot load siglip2_base's weights"),
    ],
)
def test_invalid_options_are_explained(domains, options, message):
    with pytest.raises(AmeanError, match=message):
        amean.adapt(domains / "black", domains / "red", "out", track=False, **options)


@pytest.mark.parametrize("fault", ["header", "truncation", "value", "unwritable"])
def test_a_faulty_cache_is_named_and_returns_no_wrong_vector(fault, capsys):
    vectors = {bytes([index]): np.full(700, index, np.float32) for index in range(20)}
    cache = VectorCache(f"faulty-{fault}")
    cache.write_vectors(vectors)
    content = cache.file.read_bytes()
    if fault == "value":
        with closing(sqlite3.connect(cache.file)) as database, database:
            database.execute("UPDATE vectors SET value = zeroblob(2800)")
    elif fault == "unwritable":
        cache.file.unlink()
        cache.file.mkdir()
    else:
        cache.file.write_bytes(bytes(99) + content[99:] if fault == "header" else content[:9000])
    assert all(np.array_equal(v, vectors[key]) for key, v in cache.read_vectors(vectors).items())
    assert str(cache.file) in capsys.readouterr().err
    cache.write_vectors(vectors)
    assert len(cache.read_vectors(vectors)) == (0 if fault == "unwritable" else 20)
