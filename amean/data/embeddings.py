"""Tables of embeddings: the Parquet files of `amean embed`, and those of any other encoder.

The columns are `embedding`, and optionally `path`, `label` and `block_<number>`.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from amean.errors import DataError
from amean.files import write_atomically

_BATCH_SIZE = 4096
_READ_BUFFER_BYTES = 2**20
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
    value_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The scale that images of more than 8 bits were decoded with."""


class _OpenTable(NamedTuple):
    row_count: int
    batches: Iterable[Any]
    """Arrow tables or record batches of the columns that `_select_columns` returns."""
    attributes: Mapping[str, Any]
    class_names: Sequence[str] = ()
    """If there are any, `label` holds indices into them, or -1."""


def is_embedding_table(table: Any) -> bool:
    """Whether `table` is a Parquet path, DataFrame or Hugging Face `Dataset` with `embedding`."""
    if not isinstance(table, str | os.PathLike):
        return "embedding" in getattr(table, "column_names", getattr(table, "columns", ()))
    if Path(table).suffix.lower() not in (".parquet", ".pq") or not Path(table).is_file():
        return False
    with _open_parquet(Path(table)) as file:
        return "embedding" in file.schema_arrow.names


def read_embeddings(table: Any) -> EmbeddingTable:
    """Read in batches into one array. `table` is one for which `is_embedding_table` holds."""
    is_file = isinstance(table, str | os.PathLike)
    origin = os.fspath(table) if is_file else f"the {type(table).__name__}"
    if not is_file:
        is_dataset = hasattr(table, "with_format")
        return _read_batches(_open_dataset(table) if is_dataset else _open_frame(table), origin)
    with _open_parquet(Path(table)) as file:
        batches = file.iter_batches(_BATCH_SIZE, columns=_select_columns(file.schema_arrow.names))
        features = _read_metadata(file, b"huggingface").get("info", {}).get("features", {})
        class_names = features.get("label", {}).get("names", ())
        attributes = _read_metadata(file, _METADATA_KEY).get("amean", {})
        opened = _OpenTable(file.metadata.num_rows, batches, attributes, class_names)
        return _read_batches(opened, origin)


def read_value_ranges(path: Path) -> dict[str, list[float]]:
    """`EmbeddingTable.value_ranges` of a Parquet file, without reading its rows."""
    with _open_parquet(path) as file:
        if not (attributes := _read_metadata(file, _METADATA_KEY).get("amean")):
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
            names = ["embedding", *(f"block_{number}" for number in table.inner_blocks)]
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


def _read_metadata(file: Any, key: bytes) -> Any:
    return json.loads((file.schema_arrow.metadata or {}).get(key, "{}"))


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    """Without `buffer_size`, a whole row group of a column would be read at once."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowInvalid) as error:
        raise DataError(f"cannot read {path} as Parquet: {error}") from error


def _open_frame(frame: Any) -> _OpenTable:
    import pyarrow as pa

    def convert_column(name: str, start: int) -> Any:
        values = frame[name].iloc[start : start + _BATCH_SIZE]
        if name in ("path", "label"):
            values = values.astype("string")
        try:
            return pa.array(values, from_pandas=True)
        except pa.ArrowException as error:
            raise DataError(
                f"the DataFrame's column {name} must hold a list of numbers per row: {error}"
            ) from error

    names = _select_columns(frame.columns)
    batches = (
        pa.table({name: convert_column(name, start) for name in names})
        for start in range(0, len(frame), _BATCH_SIZE)
    )
    return _OpenTable(len(frame), batches, frame.attrs.get("amean", {}))


def _open_dataset(dataset: Any) -> _OpenTable:
    selected = dataset.select_columns(_select_columns(dataset.column_names))
    class_names = getattr(dataset.features.get("label"), "names", ())
    return _OpenTable(
        len(dataset), selected.with_format("arrow").iter(_BATCH_SIZE), {}, class_names
    )


def _select_columns(names: Iterable[object]) -> list[str]:
    pattern = r"path|embedding|label|block_[1-9]\d*"
    selected = [str(name) for name in names if re.fullmatch(pattern, str(name))]
    if duplicates := [name for name, count in Counter(selected).items() if count > 1]:
        raise DataError(f"the table has more than one column named {duplicates[0]}")
    return selected


def _read_batches(table: _OpenTable, origin: str) -> EmbeddingTable:
    if not table.row_count:
        raise DataError(f"{origin} has no rows")
    batches = iter(table.batches)
    first_batch = next(batches)
    inner_blocks = sorted(
        int(column.name.removeprefix("block_"))
        for column in first_batch.schema
        if column.name.startswith("block_") and _is_number_list(column.type)
    )
    vector_columns = ["embedding", *(f"block_{number}" for number in inner_blocks)]
    if not _is_number_list(column_type := first_batch["embedding"].type):
        raise DataError(f"{origin}: embedding must be a list of numbers, but is {column_type}")
    feature_dim = len(first_batch["embedding"][0].as_py() or ())
    vectors = np.empty((table.row_count, len(vector_columns) * feature_dim), np.float32)
    text: dict[str, list[str]] = {n: [] for n in ("path", "label") if n in first_batch.schema.names}
    start = 0
    for batch in chain([first_batch], batches):
        outputs = np.hsplit(vectors[start : start + len(batch)], len(vector_columns))
        for name, output in zip(vector_columns, outputs, strict=True):
            _copy_vectors(batch[name], output, f"{origin}: {name} at row index", start)
        for name, values in text.items():
            values += ("" if value is None else str(value) for value in batch[name].to_pylist())
        start += len(batch)
    names = text.get("path") or [str(index) for index in range(table.row_count)]
    _check_names(names, origin)
    labels = text.get("label")
    if labels and table.class_names:
        class_names = {str(index): name for index, name in enumerate(table.class_names)}
        labels = [class_names.get(label, "") for label in labels]
    attributes = {k: v for k, v in table.attributes.items() if k in _ATTRIBUTE_NAMES}
    return EmbeddingTable(names, vectors, labels, tuple(inner_blocks), **attributes)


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


def _check_names(names: list[str], origin: str) -> None:
    """Labels and predictions refer to rows by name."""
    if "" in names:
        raise DataError(f"{origin}: path at row index {names.index('')} is empty")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(f"{origin}: path must be unique, but {count} rows have {name!r}")
