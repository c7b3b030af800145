"""Embeddings are read exactly from Parquet files, DataFrames and datasets, or are rejected."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from amean.data import embeddings
from amean.data.embeddings import (
    EmbeddingTable,
    is_embedding_table,
    read_embeddings,
    write_embeddings,
)
from amean.errors import DataError


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(embeddings, "_BATCH_SIZE", 2)


class FakeDataset:
    """The part of `datasets.Dataset` that is used."""

    def __init__(self, table, features):
        self.table, self.features, self.column_names = table, features, table.column_names

    def __len__(self):
        return len(self.table)

    def __getitem__(self, rows):
        return self.table[rows]

    def select_columns(self, names):
        return FakeDataset(self.table.select(names), self.features)

    def with_format(self, name):
        return self

    def iter(self, batch_size):
        return (self.table.slice(start, batch_size) for start in range(0, len(self), batch_size))


def test_a_table_survives_a_round_trip_through_parquet_and_pandas():
    vectors = np.random.default_rng(0).normal(size=(3, 12)).astype(np.float32)
    table = EmbeddingTable(["a", "b", "c"], vectors, ["x", "", "01"], (6, 11), "encoder", "digest")
    parts = [
        replace(table, names=table.names[rows], vectors=vectors[rows], labels=table.labels[rows])
        for rows in (slice(1), slice(1, 3))
    ]
    write_embeddings(Path("table.parquet"), parts)
    frame = pd.read_parquet("table.parquet")
    assert np.array_equal(np.stack(frame.embedding), vectors[:, :4])
    frame[frame.columns[::-1]].to_parquet("reordered.parquet")
    for source in ("table.parquet", frame, Path("reordered.parquet")):
        assert is_embedding_table(source)
        actual = read_embeddings(source)
        assert np.array_equal(actual.vectors, vectors)
        assert replace(actual, vectors=None) == replace(table, vectors=None)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
def test_another_encoder_needs_only_the_embedding_column(dtype):
    vectors = np.arange(6, dtype=dtype).reshape(3, 2)
    frame = pd.DataFrame({"embedding": list(vectors), "block_1": [7, 8, 9]}, index=[5, 1, 3])
    frame.to_parquet("table.parquet")
    for table in map(read_embeddings, (frame, "table.parquet")):
        assert (table.names, table.labels, table.encoder) == (["0", "1", "2"], None, "")
        assert table.vectors.dtype == np.float32
        assert np.array_equal(table.vectors, vectors)


def test_class_indices_of_a_dataset_become_names():
    columns = pa.table({"embedding": [[1.0], [2.0], [3.0]], "label": [1, -1, 0]})
    dataset = FakeDataset(columns, {"label": SimpleNamespace(names=["cat", "dog"])})
    assert is_embedding_table(dataset)
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(columns.replace_schema_metadata(metadata), "dataset.parquet")
    for table in map(read_embeddings, (dataset, "dataset.parquet")):
        assert (table.labels, table.vectors.tolist()) == (["dog", "", "cat"], [[1], [2], [3]])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"embedding": [[1, 2], [1, 2], [1, 2], [1]]}, "index 3 has 1 values, but .* has 2"),
        ({"embedding": [[1.0], [1.0], [np.nan]]}, "index 2 has a NaN"),
        ({"embedding": [[1, 2], [1, None]]}, "index 1 has a NaN, null"),
        ({"embedding": [[1.0], [1e300]]}, "index 1 has .* infinite"),
        ({"embedding": [[1.0], [1.0], None]}, "index 2 is empty"),
        ({"embedding": [[], [1.0]]}, "index 0 is empty"),
        ({"embedding": ["[1, 2]"]}, "must be a list of numbers"),
        ({"embedding": [[[1.0]]]}, "must be a list of numbers"),
        ({"embedding": []}, "has no rows"),
        ({"embedding": [[1.0]], "block_6": [[1.0, 2.0]]}, "block_6 at row index 0 has 2 values"),
        ({"embedding": [[1], [2]], "path": ["a", "a"]}, "several rows have 'a'"),
        ({"embedding": [[1], [2]], "path": ["a", None]}, "path at row index 1 is empty"),
    ],
)
def test_an_invalid_row_is_named(columns, message):
    frame = pd.DataFrame(columns)
    frame.to_parquet("table.parquet")
    for source in (frame, "table.parquet"):
        with pytest.raises(DataError, match=message):
            read_embeddings(source)


def test_other_inputs_are_not_embedding_tables():
    frame = pd.DataFrame({"path": ["a.png"]})
    frame.to_parquet("list.parquet")
    assert not any(map(is_embedding_table, [frame, "list.parquet", ".", [1]]))
    Path("list.parquet").write_text("path\n")
    with pytest.raises(DataError, match=r"cannot read list\.parquet as Parquet"):
        is_embedding_table("list.parquet")
