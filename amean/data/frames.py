"""Read columns of a pandas DataFrame, a Parquet file or a Hugging Face `Dataset`."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from amean.errors import DataError

_PARQUET_SUFFIXES = (".parquet", ".pq")


class _DataFrame(Protocol):
    @property
    def iloc(self) -> Any: ...


class _Dataset(Protocol):
    @property
    def column_names(self) -> Any: ...


FrameLike = _DataFrame | _Dataset


@dataclass(frozen=True)
class Frame:
    column_names: list[str]
    read_values: Callable[[int, int | None], list[Any]]
    """Takes a column index and a maximum row count. A null is None."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of each `ClassLabel` column, whose values are indices or -1."""

    def read_text(self, column: int) -> list[str]:
        """A null is the empty string, and a `ClassLabel` index is its class name."""
        values, name = self.read_values(column, None), self.column_names[column]
        if names := self.class_names.get(name):
            by_index: dict[int | None, str] = dict(enumerate(names))
            by_index |= {None: "", -1: ""}
            if invalid := {*values} - by_index.keys():
                raise DataError(f"the column {name} has no class name for {invalid.pop()!r}")
            return [by_index[value] for value in values]
        return ["" if value is None else str(value) for value in values]


def is_frame(table: object) -> bool:
    if isinstance(table, str | os.PathLike):
        return Path(table).suffix.lower() in _PARQUET_SUFFIXES and not os.path.isdir(table)
    return hasattr(table, "column_names") or (hasattr(table, "iloc") and hasattr(table, "columns"))


def describe_origin(table: object, default: str = "the input in memory") -> str:
    """Identify an input in messages."""
    if isinstance(table, str | os.PathLike):
        return str(os.fspath(table))
    return f"the {type(table).__name__}" if is_frame(table) else default


def open_frame(table: Any) -> Frame:
    """`table` is one for which `is_frame` holds. No values are read yet."""
    if isinstance(table, str | os.PathLike):
        return _open_parquet(Path(table))
    return _open_data_frame(table) if hasattr(table, "iloc") else _open_dataset(table)


def _open_data_frame(table: Any) -> Frame:
    if table.index.name is not None and table.index.name not in table.columns:
        table = table.reset_index()

    def read_values(column: int, row_count: int | None) -> list[Any]:
        series = table.iloc[:row_count, column]
        pairs = zip(series.tolist(), series.isna().tolist(), strict=True)
        return [None if is_null else value for value, is_null in pairs]

    return Frame(list(map(str, table.columns)), read_values)


def _open_dataset(dataset: Any) -> Frame:
    if isinstance(dataset, Mapping):
        raise DataError(f"{describe_origin(dataset)} has the splits {list(dataset)}: pass one")
    if not hasattr(dataset, "__len__"):
        raise DataError(f"{describe_origin(dataset)} has no length: load it without streaming")
    names = list(dataset.column_names)

    def read_values(column: int, row_count: int | None) -> list[Any]:
        name = names[column]
        if hasattr(dataset, "with_format"):  # the Arrow format leaves images encoded
            values = dataset.select_columns([name]).with_format("arrow")[:row_count][name]
        else:
            values = dataset[name][:row_count]
        return list(values.to_pylist() if hasattr(values, "to_pylist") else values)

    features = getattr(dataset, "features", {})
    return Frame(names, read_values, {n: getattr(f, "names", ()) for n, f in features.items()})


@contextmanager
def open_parquet_file(path: Path) -> Iterator[Any]:
    """Without `buffer_size`, a whole row group of a column would be read at once."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"cannot read {path} as Parquet: {error}") from error


def _open_parquet(path: Path) -> Frame:
    with open_parquet_file(path) as file:
        schema = file.schema_arrow

    def read_values(column: int, row_count: int | None) -> list[Any]:
        values = []
        with open_parquet_file(path) as file:
            for batch in file.iter_batches(row_count or 4096, columns=[schema.names[column]]):
                values += batch.column(0).to_pylist()
                if row_count:
                    break
        return values

    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    class_names = {
        name: feature["names"]
        for name, feature in metadata.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    return Frame(schema.names, read_values, class_names)
