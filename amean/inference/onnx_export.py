"""An ONNX model from raw pixels to class names and calibrated probabilities."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, external_data_helper, helper, numpy_helper
from torch import Tensor, nn

from amean.config.calibration import UNKNOWN_THRESHOLD
from amean.errors import ConfigError
from amean.files import write_atomically
from amean.inference.model import Model

MAX_EMBEDDED_BYTES = 2**31 - 2**27
"""Protocol Buffers limits a message to 2 GiB. Larger weights go to FILE.data."""
_MIN_EXTERNAL_BYTES = 1024


class _ExportedModel(nn.Module):
    """Returns the tensors that the ONNX outputs derive from. A rejected label has index C."""

    def __init__(self, model: Model, all_outputs: bool) -> None:
        super().__init__()
        self.model, self.all_outputs = model, all_outputs
        self.encoder = model.load_encoder() if model.load_encoder else nn.Identity()
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs, metadata = self.model(self.encoder(images)), self.model.metadata
        labels = outputs.labels
        if metadata.uncertainty and metadata.uncertainty.reject_unknown:
            rejected = outputs.unknown_scores >= UNKNOWN_THRESHOLD
            labels = labels.masked_fill(rejected, len(metadata.classes))
        if not self.all_outputs:
            return labels, outputs.probabilities
        extras = outputs.confidence, outputs.source_only_labels, outputs.unknown_scores
        if (threshold := metadata.acceptance_threshold) is None:
            return labels, outputs.probabilities, *extras
        accepted = (outputs.confidence >= threshold) & (labels < len(metadata.classes))
        return labels, outputs.probabilities, *extras, accepted


def write_onnx(model: Model, file: Path, *, all_outputs: bool = False) -> None:
    image_size, classes = model.metadata.preprocessing.image_size, model.metadata.classes
    if all_outputs and model.metadata.uncertainty is None:
        raise ConfigError("--all-outputs needs a calibrated model: train one with amean adapt")
    names = ["labels", "probabilities", "confidence", "source_only_labels", "unknown_scores"]
    threshold = model.metadata.acceptance_threshold
    names += [] if threshold is None else ["accepted"]
    names = names if all_outputs else names[:2]
    index_names = {name: f"amean_{name}" for name in names if name.endswith("labels")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    exported, spec = _ExportedModel(model, all_outputs), model.metadata.features
    example = torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)
    if spec and model.takes_embeddings:
        example = torch.zeros(2, spec.feature_dim)
    with warnings.catch_warnings(action="ignore"):  # the exporter's warnings on torch's internals
        program = torch.onnx.export(
            exported,
            (example,),
            input_names=["embeddings" if model.takes_embeddings else "resized"],
            output_names=[index_names.get(name, name) for name in names],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting machine
    constants: dict[str, np.ndarray] = {
        "amean_size": np.array([image_size], dtype=np.int64),
        "amean_half": np.array(0.5, dtype=np.float32),
        "amean_classes": np.array([*classes, ""], dtype=object),
    }
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
    lookups = [
        helper.make_node("Gather", ["amean_classes", index_name], [name])
        for name, index_name in index_names.items()
    ]
    nodes, make_info = [*graph.node, *lookups], helper.make_tensor_value_info
    if not model.takes_embeddings:
        nodes = [*_build_resize_nodes(), *nodes]
        graph.input[0].CopyFrom(
            make_info("images", TensorProto.UINT8, ["batch", "height", "width", 3])
        )
    del graph.node[:], graph.output[:]
    graph.node.extend(nodes)
    for name in names:
        dtype = TensorProto.STRING if name in index_names else TensorProto.FLOAT
        dtype = TensorProto.BOOL if name == "accepted" else dtype
        shape: list[str | int] = ["batch", len(classes)] if name == "probabilities" else ["batch"]
        graph.output.append(make_info(name, dtype, shape))
    helper.set_model_props(
        proto, {"classes": json.dumps(classes), "acceptance_threshold": json.dumps(threshold)}
    )
    if sum(tensor.nbytes for tensor in exported.state_dict().values()) > MAX_EMBEDDED_BYTES:
        _move_weights(graph, file.with_name(f"{file.name}.data"))
    with write_atomically(file) as temporary:
        temporary.write_bytes(proto.SerializeToString())


def _move_weights(graph: onnx.GraphProto, data_file: Path) -> None:
    """Store the large initializers as ONNX external data."""
    with write_atomically(data_file) as temporary, temporary.open("wb") as stream:
        for tensor in graph.initializer:
            if len(content := tensor.raw_data) >= _MIN_EXTERNAL_BYTES:
                offset = stream.tell()
                external_data_helper.set_external_data(tensor, data_file.name, offset, len(content))
                stream.write(content)
                tensor.ClearField("raw_data")


def _build_resize_nodes() -> list[onnx.NodeProto]:
    """Pillow's bilinear resize: horizontal, then vertical, rounding to integers after each."""
    node = helper.make_node
    nodes = [
        node("Cast", ["images"], ["amean_float"], to=TensorProto.FLOAT),
        node("Transpose", ["amean_float"], ["amean_4"], perm=[0, 3, 1, 2]),
    ]
    for axis in (3, 2):
        source, resized, offset = (
            f"amean_{axis + 1}",
            f"amean_resized_{axis}",
            f"amean_offset_{axis}",
        )
        options = {"mode": "linear", "antialias": 1, "exclude_outside": 1, "axes": [axis]}
        nodes += [
            node("Resize", [source, "", "", "amean_size"], [resized], **options),  # type: ignore[arg-type]
            node("Add", [resized, "amean_half"], [offset]),
            node("Floor", [offset], [f"amean_{axis}"]),
        ]
    return [
        *nodes,
        node("Transpose", ["amean_2"], ["amean_square"], perm=[0, 2, 3, 1]),
        node("Cast", ["amean_square"], ["resized"], to=TensorProto.UINT8),
    ]
