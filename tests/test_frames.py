"""DataFrames, Parquet files and Hugging Face datasets, of paths, encoded images or embeddings."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from amean.commands.inputs import decode_inputs, list_inputs
from amean.errors import DataError
from tests.helpers import save_image

PATHS, LABELS = ["set/0.png", "set/1.png", "set/2.png"], ["dog", "cat", "dog"]


@pytest.fixture(autouse=True)
def _write_images(_seeded_in_own_directory):
    for gray_level, path in enumerate(PATHS):
        save_image(np.full((4, 4), gray_level, np.uint8), Path(path))


class FakeDataset:
    def __init__(self, columns):
        self.columns, self.column_names = columns, list(columns)
        self.features = {"label": SimpleNamespace(names=["cat", "dog"])}

    def __len__(self):
        return len(self.columns["label"])

    def __getitem__(self, name):
        return self.columns[name]


def build_table(table_type, columns):
    if table_type == "DataFrame":
        return pd.DataFrame(columns | {"label": LABELS}, index=[7, 5, 3])
    columns = columns | {"label": [1, 0, 1]}
    if table_type == "Dataset":
        return FakeDataset(columns)
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), "table.parquet")
    return "table.parquet"


def load_inputs(source, target, **options):
    return decode_inputs(list_inputs(source, target, **options), 4, Path("images.npy"), False)


@pytest.mark.parametrize("table_type", ["DataFrame", "Parquet", "Dataset"])
@pytest.mark.parametrize("cell_type", ["path", "bytes", "named bytes", "struct", "path struct"])
def test_every_list_can_be_a_table(table_type, cell_type):
    contents = [Path(path).read_bytes() for path in PATHS]
    columns = {
        "path": {"id": [1, 2, 3], "file_name": PATHS},
        "bytes": {"image": contents},
        "named bytes": {"path": PATHS, "content": contents},
        "struct": {"image": [{"bytes": content, "path": "same.png"} for content in contents]},
        "path struct": {"image": [{"bytes": None, "path": path} for path in PATHS]},
    }[cell_type]
    table = build_table(table_type, columns)
    inputs = load_inputs(table, table, labels=table, train_labels=table)
    for part in (inputs.source, inputs.sample, inputs.train_labels):
        assert inputs.images.pixels[part.indices, 0, 0, 0].tolist() == [0, 1, 2]
        assert part.labels == LABELS
    assert inputs.target.labels == []
    assert inputs.target.names == (["0", "1", "2"] if cell_type in ("bytes", "struct") else PATHS)


def test_null_labels_are_skipped_and_do_not_turn_integers_into_other_classes():
    source = pd.DataFrame({"path": PATHS, "y": [0, 1, 2]}).set_index("path")
    labels = pd.DataFrame({"path": ["0.png", "1.png"], "label": [None, 2]})
    sample = load_inputs(source, "set", labels=labels).sample
    assert (sample.names, sample.labels) == (["1.png"], ["2"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": LABELS}, "which column has the images"),
        ({"photo": PATHS, "mask": PATHS, "label": LABELS}, "which column has the images"),
        ({"path": PATHS, "species": LABELS, "habitat": LABELS}, "which column has the classes"),
        ({"path": PATHS, "label": ["cat", pd.NA, "dog"]}, r"row index 1: set/1\.png has no label"),
        ({"path": PATHS, "label": [["cat"]] * 3}, "expected one class per row"),
        ({"path": [None, *PATHS[1:]], "label": LABELS}, "row index 0: the path is empty"),
        ({"path": [], "label": []}, "holds no images"),
    ],
)
def test_an_ambiguous_table_names_the_cause(columns, message):
    with pytest.raises(DataError, match=message):
        load_inputs(pd.DataFrame(columns), "set")


def build_embeddings(start=0, feature_dim=2, encoder=""):
    vectors = start + np.arange(3 * feature_dim, dtype=np.float32).reshape(3, -1)
    frame = pd.DataFrame({"path": [*"abc"], "embedding": list(vectors), "label": LABELS})
    frame.attrs["amean"] = {"encoder": encoder}
    return frame


def test_embeddings_list_like_images_and_labels_resolve_by_path():
    source = build_table("Parquet", {"embedding": [[0, 1], [2, 3], [4, 5]]})
    Path("labels.csv").write_text("path,label\nb,dog\n")
    target = build_embeddings(4, encoder="first")
    inputs = load_inputs(source, target, train_labels="labels.csv", labels={"c": "cat"})
    vectors, digests = inputs.images.pixels, inputs.images.digests
    assert (vectors.dtype, inputs.embedding_spec.encoder) == (np.float32, "first")
    assert (inputs.source.labels, inputs.target.names) == (LABELS, [*"abc"])
    assert vectors[inputs.target.indices].tolist() == [[4, 5], [6, 7], [8, 9]]
    assert inputs.train_labels.indices.tolist() == [inputs.target.indices[1]]
    assert inputs.sample.indices.tolist() == [inputs.target.indices[2]]
    assert len(set(digests)) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "set"}, "the source has embeddings of first.*the target has images"),
        ({"target": build_embeddings(feature_dim=3)}, r"\(2 dimensions\).*\(3 dimensions\)"),
        ({"target": build_embeddings(encoder="second")}, "of first.*of second"),
        ({"extra_sources": [(PATHS, LABELS)]}, "source 2 has images"),
        ({"labels": build_embeddings(encoder="second")}, "of first.*of second"),
        ({"labels": (PATHS, LABELS)}, "paths that the target's embeddings lack"),
        ({"target": np.zeros((3, 2))}, "a DataFrame with the column 'embedding'"),
    ],
)
def test_inputs_of_different_encoders_are_an_error(options, message):
    with pytest.raises(DataError, match=message):
        list_inputs(build_embeddings(encoder="first"), **{"target": build_embeddings()} | options)
