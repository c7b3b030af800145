"""Tables of embeddings: the Parquet files of `amean embed`, and those of any other encoder.

The columns are `embedding`, and optionally `path`, `label` and `block_<number>`.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from amean.data.frames import describe_origin, is_frame, open_frame, open_parquet_file
from amean.errors import DataError
from amean.files import write_atomically

_BATCH_SIZE = 4096
_VECTOR_COLUMN = r"embedding|block_[1-9]\d*"
_METADATA_KEY = b"PANDAS_ATTRS"
"""pandas maps it to `DataFrame.attrs`, so the encoder's name survives a round trip."""
_ATTRIBUTE_NAMES = ("encoder", "weights_fingerprint", "value_ranges")


@dataclass(frozen=True)
class EmbeddingTable:
    names: list[str]
    """The `path` column, or else the row indices."""
    vectors: np.ndarray
    """(N, (1 + len(inner_blocks)) * D) float32: `embedding`, then the column of each block."""
    labels: list[str] | None = None
    """None without a `label` column. A null label is the empty string."""
    inner_blocks: tuple[int, ...] = ()
    encoder: str = ""
    """The backbone's label, or empty if it is unknown."""
    weights_fingerprint: str = ""
    """It also depends on `value_ranges`, so tables of different scales are incompatible."""
    value_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The scale that images of more than 8 bits were decoded with."""


def is_embedding_table(table: Any) -> bool:
    """Whether `table` is a Parquet path, DataFrame or Hugging Face `Dataset` with `embedding`."""
    return is_frame(table) and "embedding" in open_frame(table).column_names


def read_embeddings(table: Any) -> EmbeddingTable:
    """Read in batches into one array. `table` is one for which `is_embedding_table` holds."""
    frame, origin = open_frame(table), describe_origin(table)
    columns = [name for name in frame.column_names if re.fullmatch(_VECTOR_COLUMN, name)]
    if duplicate := _find_duplicate(
        [n for n in frame.column_names if n in ("path", "label", *columns)]
    ):
        raise DataError(f"{origin} has more than one column named {duplicate}")
    attributes = {}
    if isinstance(table, str | os.PathLike):
        with open_parquet_file(Path(table)) as file:
            attributes, batches = (
                _read_attributes(file),
                file.iter_batches(_BATCH_SIZE, columns=columns),
            )
            vectors, inner_blocks = _read_vectors(batches, file.metadata.num_rows, origin)
    elif hasattr(table, "iloc"):
        attributes = table.attrs.get("amean", {})
        vectors, inner_blocks = _read_vectors(_convert_frame(table, columns), len(table), origin)
    else:
        batches = table.select_columns(columns).with_format("arrow").iter(_BATCH_SIZE)
        vectors, inner_blocks = _read_vectors(batches, len(table), origin)
    paths, labels = (
        frame.read_text(frame.column_names.index(name)) if name in frame.column_names else None
        for name in ("path", "label")
    )
    names = paths or [str(index) for index in range(len(vectors))]
    if "" in names:
        raise DataError(f"{origin}: path at row index {names.index('')} is empty")
    if duplicate := _find_duplicate(names):  # labels and predictions refer to rows by name
        raise DataError(f"{origin}: path must be unique, but several rows have {duplicate!r}")
    attributes = {name: value for name, value in attributes.items() if name in _ATTRIBUTE_NAMES}
    return EmbeddingTable(names, vectors, labels, inner_blocks, **attributes)


def read_value_ranges(path: Path) -> dict[str, list[float]]:
    """`EmbeddingTable.value_ranges` of a Parquet file, without reading its rows."""
    with open_parquet_file(path) as file:
        if not (attributes := _read_attributes(file)):
            raise DataError(f"{path} has no metadata from `amean embed`")
    return dict(attributes["value_ranges"])


def write_embeddings(file: Path, tables: Iterable[EmbeddingTable]) -> None:
    """Write `tables`, which have the same columns and encoder, atomically and one at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with write_atomically(file) as temporary_file, ExitStack() as stack:
        writer = None
        for table in tables:
            columns = {"path": _convert_to_arrow(table.names)}
            names = _list_vector_columns(table.inner_blocks)
            for name, values in zip(names, np.hsplit(table.vectors, len(names)), strict=True):
                columns[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            if table.labels is not None:
                columns["label"] = _convert_to_arrow(table.labels)
            attributes = {name: getattr(table, name) for name in _ATTRIBUTE_NAMES}
            batch = pa.table(columns, metadata={_METADATA_KEY: json.dumps({"amean": attributes})})
            writer = writer or stack.enter_context(
                pq.ParquetWriter(temporary_file, batch.schema, use_dictionary=["label"])
            )
            writer.write_table(batch)


def _convert_to_arrow(texts: Sequence[str]) -> Any:
    """The undecodable bytes of a file name are escaped, as in the CSV outputs."""
    import pyarrow as pa

    return pa.array([t.encode(errors="backslashreplace") or None for t in texts], pa.string())


def _read_attributes(file: Any) -> Any:
    metadata = file.schema_arrow.metadata or {}
    return json.loads(metadata.get(_METADATA_KEY, "{}")).get("amean", {})


def _find_duplicate(names: Sequence[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _convert_frame(table: Any, columns: Sequence[str]) -> Iterator[Any]:
    """Yield Arrow batches of a DataFrame's `columns`."""
    import pyarrow as pa

    for start in range(0, len(table), _BATCH_SIZE):
        rows = table.iloc[start : start + _BATCH_SIZE]
        try:
            yield pa.table({name: pa.array(rows[name], from_pandas=True) for name in columns})
        except pa.ArrowException as error:
            raise DataError(
                f"the DataFrame's {', '.join(columns)} must be a list of numbers per row: {error}"
            ) from error


def _read_vectors(
    batches: Iterator[Any], row_count: int, origin: str
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return `EmbeddingTable.vectors` and `inner_blocks`, from Arrow batches."""
    if not row_count:
        raise DataError(f"{origin} has no rows")
    first_batch = next(batches)
    if not _is_number_list(column_type := first_batch["embedding"].type):
        raise DataError(f"{origin}: embedding must be a list of numbers, but is {column_type}")
    inner_blocks = sorted(
        int(column.name.removeprefix("block_"))
        for column in first_batch.schema
        if column.name != "embedding" and _is_number_list(column.type)
    )
    columns = _list_vector_columns(inner_blocks)
    feature_dim = len(first_batch["embedding"][0].as_py() or ())
    vectors = np.empty((row_count, len(columns) * feature_dim), np.float32)
    start = 0
    for batch in chain([first_batch], batches):
        outputs = np.hsplit(vectors[start : start + len(batch)], len(columns))
        for name, output in zip(columns, outputs, strict=True):
            _copy_vectors(batch[name], output, f"{origin}: {name} at row index", start)
        start += len(batch)
    return vectors, tuple(inner_blocks)


def _list_vector_columns(inner_blocks: Sequence[int]) -> list[str]:
    return ["embedding", *(f"block_{number}" for number in inner_blocks)]


def _is_number_list(column_type: Any) -> bool:
    import pyarrow as pa

    if not isinstance(column_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_null)  # null: all are NaN
    return any(check(column_type.value_type) for check in checks)


def _copy_vectors(column: Any, output: np.ndarray, location: str, start: int) -> None:
    """`start` is the row index of the first vector, which follows `location` in errors."""
    import pyarrow.compute as pc

    if column.null_count == len(column):
        raise DataError(f"{location} {start} is empty")
    if not _is_number_list(column.type):
        raise DataError(f"{location} {start} must be a list of numbers, but is {column.type}")
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    if not lengths.all():
        raise DataError(f"{location} {start + lengths.argmin()} is empty")
    if (is_ragged := lengths != output.shape[1]).any():
        raise DataError(
            f"{location} {start + is_ragged.argmax()} has {lengths[is_ragged][0]} values, "
            f"but the first embedding has {output.shape[1]}"
        )
    with np.errstate(over="ignore"):
        output[:] = pc.list_flatten(column).to_numpy(zero_copy_only=False).reshape(output.shape)
    if not (is_finite := np.isfinite(output).all(axis=1)).all():
        raise DataError(
            f"{location} {start + is_finite.argmin()} has a NaN, null or infinite value"
        )
