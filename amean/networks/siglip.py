"""SigLIP 2 (Tschannen et al., 2025) on timm's layers, from the published checkpoint.

`siglip2_base` reads 160 x 160 pixels, which halves the token count of the native 224 x 224.
Position embeddings are subsampled by nearest neighbor: bicubic interpolation blurs them, and
lowers the cosine similarity to the native features from 0.94 to 0.92.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from amean.config.settings import Backbone
from amean.errors import DataError
from amean.networks.hub import fetch_model_file
from amean.networks.pretrained import Pretrained

IMAGE_SIZES = {"siglip2_base": 160, "siglip2_base_224": 224}
REPOSITORY = "google/siglip2-base-patch16-224"
REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
ARCHITECTURE = {"embed_dim": 768, "depth": 12, "num_heads": 12}
INNER_BLOCKS = (6, 9, 11)
"""The blocks, numbered from 1, whose pooled outputs are appended to the final features."""
CONTEXT_LENGTH = 64
_PATCH_SIZE = 16
_TEXT_BATCH_SIZE = 16
_BLOCK_LAYERS = {
    "norm1": "layer_norm1",
    "attn.proj": "self_attn.out_proj",
    "norm2": "layer_norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}
_VISION_LAYERS = {
    "patch_embed.proj": "embeddings.patch_embedding",
    "norm": "post_layernorm",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
    "attn_pool.mlp.fc1": "head.mlp.fc1",
    "attn_pool.mlp.fc2": "head.mlp.fc2",
}


class InnerBlockFeatures(Pretrained):
    """The final features, then the mean layer-normalised token of each of `inner_blocks`."""

    def __init__(self, encoder: Pretrained, inner_blocks: Sequence[int]) -> None:
        super().__init__(encoder.network, encoder.feature_dim * (1 + len(inner_blocks)))
        self.inner_blocks = tuple(inner_blocks)

    def forward(self, inputs: Tensor) -> Tensor:
        transformer: Any = self.network
        tokens = transformer.patch_embed(inputs) + transformer.pos_embed
        pooled = {}
        for number, block in enumerate(transformer.blocks, start=1):
            tokens = block(tokens)
            if number in self.inner_blocks:
                pooled[number] = F.layer_norm(tokens.float(), [transformer.embed_dim]).mean(1)
        features = transformer.forward_head(transformer.norm(tokens)).float()
        return torch.cat([features, *(pooled[number] for number in self.inner_blocks)], dim=1)


def supports_zero_shot(backbone: Backbone) -> bool:
    """Whether the backbone's features share a space with text embeddings."""
    return backbone.name in IMAGE_SIZES and backbone.mode == "frozen"


def build_image_encoder(backbone: Backbone, *, with_weights: bool) -> Any:
    """Map (N, 3, size, size) pixels in [-1, 1] to (N, embed_dim) features."""
    image_size = IMAGE_SIZES[backbone.name]
    if not with_weights:
        return _build_transformer(image_size)
    with torch.device("meta"):
        encoder = _build_transformer(image_size)
    with _open_checkpoint(backbone) as checkpoint:
        state = _convert_layers(checkpoint, "vision_model", _VISION_LAYERS)
        for kind in ("weight", "bias"):
            projection = checkpoint.get_tensor(f"vision_model.head.attention.in_proj_{kind}")
            query, key_value = projection.tensor_split([len(projection) // 3])
            state |= {f"attn_pool.q.{kind}": query, f"attn_pool.kv.{kind}": key_value}
        state["attn_pool.latent"] = checkpoint.get_tensor("vision_model.head.probe")
        positions = checkpoint.get_tensor("vision_model.embeddings.position_embedding.weight")
        grid = positions.T.unflatten(1, (round(len(positions) ** 0.5), -1))[None]
        grid = F.interpolate(grid, image_size // _PATCH_SIZE, mode="nearest-exact")
        state["pos_embed"] = grid.flatten(2).mT.contiguous()
        encoder.load_state_dict({k: v.float().clone() for k, v in state.items()}, assign=True)
    return encoder


@torch.no_grad()
def encode_tokens(backbone: Backbone, sequences: Sequence[list[int]]) -> Tensor:
    """(len(sequences), embed_dim) unit-length embeddings. Only the used token rows are read.

    Each sequence has at most `CONTEXT_LENGTH` token IDs, and is padded as in pretraining.
    """
    token_ids = torch.tensor([ids + [0] * (CONTEXT_LENGTH - len(ids)) for ids in sequences])
    with torch.device("meta"):
        blocks = nn.ModuleDict({"blocks": _build_transformer(_PATCH_SIZE).blocks})
    with _open_checkpoint(backbone) as checkpoint:
        state = _convert_layers(checkpoint, "text_model", {})
        blocks.load_state_dict({k: v.float() for k, v in state.items()}, assign=True)
        table = checkpoint.get_slice("text_model.embeddings.token_embedding.weight")
        used_ids, inverse = token_ids.unique(return_inverse=True)
        tokens = torch.cat([table[index : index + 1] for index in used_ids.tolist()]).float()
        positions = checkpoint.get_tensor("text_model.embeddings.position_embedding.weight")
        norm, head = (
            [checkpoint.get_tensor(f"text_model.{layer}.{k}").float() for k in ("weight", "bias")]
            for layer in ("final_layer_norm", "head")
        )
        pooled = torch.cat(
            [
                blocks["blocks"](tokens[batch] + positions)[:, -1]
                for batch in inverse.split(_TEXT_BATCH_SIZE)
            ]
        )
    normalized = F.layer_norm(pooled, pooled.shape[1:], norm[0], norm[1], eps=1e-6)
    return F.normalize(F.linear(normalized, head[0], head[1]))


def _build_transformer(image_size: int) -> Any:
    """Uses the exact GELU: it is within 5e-4 of the published tanh form, and faster on a CPU."""
    from timm.models.vision_transformer import VisionTransformer

    options: dict[str, Any] = {"class_token": False, "global_pool": "map", **ARCHITECTURE}
    return VisionTransformer(image_size, _PATCH_SIZE, num_classes=0, weight_init="skip", **options)


@contextmanager
def _open_checkpoint(backbone: Backbone) -> Iterator[Any]:
    file = (
        backbone.weights
        or fetch_model_file(REPOSITORY, "model.safetensors", revision=REVISION).path
    )
    try:
        with safe_open(file, "pt") as checkpoint:
            yield checkpoint
    except (OSError, SafetensorError, RuntimeError) as error:
        raise DataError(
            f"cannot load {backbone.name}'s weights from {file}: {error}. "
            f"Expected model.safetensors of {REPOSITORY}"
        ) from error


def _convert_layers(checkpoint: Any, tower: str, layers: dict[str, str]) -> dict[str, Tensor]:
    """The tower's transformer blocks and `layers`, under timm's parameter names."""
    state = {}
    for kind in ("weight", "bias"):
        for name, published in layers.items():
            state[f"{name}.{kind}"] = checkpoint.get_tensor(f"{tower}.{published}.{kind}")
        for index in range(ARCHITECTURE["depth"]):
            prefix = f"{tower}.encoder.layers.{index}"
            for name, published in _BLOCK_LAYERS.items():
                tensor = checkpoint.get_tensor(f"{prefix}.{published}.{kind}")
                state[f"blocks.{index}.{name}.{kind}"] = tensor
            state[f"blocks.{index}.attn.qkv.{kind}"] = torch.cat(
                [checkpoint.get_tensor(f"{prefix}.self_attn.{p}_proj.{kind}") for p in "qkv"]
            )
    return state


def tokenize_texts(backbone: Backbone, texts: Sequence[str]) -> list[list[int]]:
    """The token IDs of each lower-cased text, neither padded nor truncated."""
    from tokenizers import Tokenizer

    if not backbone.weights:
        file = fetch_model_file(REPOSITORY, "tokenizer.json", revision=REVISION).path
    elif not Path(backbone.weights).is_file():
        raise DataError(f"cannot load {backbone.name}'s weights: {backbone.weights} is not a file")
    elif not (file := Path(backbone.weights).with_name("tokenizer.json")).is_file():
        raise DataError(f"{file} does not exist: copy it from {REPOSITORY}, beside the weights")
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the library raises the base class
        raise DataError(f"cannot load the tokenizer {file}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # File names may hold surrogate escapes, which are not valid Unicode.
    cleaned = [text.encode(errors="replace").decode().lower() for text in texts]
    return [tokenizer.encode(text).ids for text in cleaned]
