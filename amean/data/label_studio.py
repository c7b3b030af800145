"""Write Label Studio's import format, and read its JSON, JSON-MIN, CSV and TSV exports."""

import csv
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree import ElementTree

from amean.data.formats import is_image_name
from amean.data.labels import format_truncated_list
from amean.errors import DataError

_CONTROL_NAME, _OBJECT_NAME = "choice", "image"
"""The tag names of Label Studio's image classification template."""
_LOCAL_FILES_URL = "/data/local-files/?d="
_UPLOAD_PREFIX = re.compile(r"^.*?/data/upload/(\d+/)?([0-9a-f]{8}-)?")
_REQUIRED_COLUMNS = {"annotation_id", "annotator", "lead_time"}
_METADATA_COLUMNS = {*_REQUIRED_COLUMNS, "id", "created_at", "updated_at", "agreement", "history"}
_MAX_HEADER_BYTES = 65536


class _Annotation(NamedTuple):
    task_number: int
    data: Mapping[str, Any]
    label: str
    """Empty for a task that was skipped or is not annotated."""


def build_local_file_url(file: Path) -> str:
    """The URL under Label Studio's default `LOCAL_FILES_DOCUMENT_ROOT`, the file system's root."""
    file = file.absolute()
    return _LOCAL_FILES_URL + quote(os.fsencode(file.relative_to(file.anchor).as_posix()))


def build_task(name: str, image_url: str, suggestion: tuple[str, float] | None) -> dict[str, Any]:
    """A task for the target image `name`. `suggestion` is a class and its confidence."""
    task: dict[str, Any] = {"data": {_OBJECT_NAME: image_url, "path": name}}
    if suggestion:
        label, confidence = suggestion
        result = {"from_name": _CONTROL_NAME, "to_name": _OBJECT_NAME, "type": "choices"}
        results = [result | {"value": {"choices": [label]}}]
        task["predictions"] = [{"model_version": "amean", "score": confidence, "result": results}]
    return task


def build_labeling_config(classes: Sequence[str]) -> str:
    """The XML of the labeling interface that the tasks of `build_task` refer to."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=_OBJECT_NAME, value=f"${_OBJECT_NAME}", zoom="true")
    choices = ElementTree.SubElement(view, "Choices", name=_CONTROL_NAME, toName=_OBJECT_NAME)
    for name in classes:
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def is_label_studio_export(file: Path) -> bool:
    """True for a `.json` file, and for a table with Label Studio's annotation columns."""
    if file.suffix.lower() == ".json":
        return True
    try:
        with file.open("rb") as stream:
            header = stream.readline(_MAX_HEADER_BYTES).decode(errors="replace")
    except OSError:
        return False
    return set(re.findall(r"\w+", header)) >= _REQUIRED_COLUMNS


def read_export(file: Path, known_names: Collection[str] = ()) -> list[tuple[int, str, str]]:
    """Return (task number, path, label) per image. The label is empty for a skipped task.

    Args:
        known_names: the target's image names. A URL that ends in one of them resolves to it.
    """
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            if file.suffix.lower() == ".json":
                content = json.load(stream)
                records = content if isinstance(content, list) else [content]
            else:
                delimiter = max(",;\t", key=stream.readline().count)
                stream.seek(0)
                records = list(csv.DictReader(stream, delimiter=delimiter, strict=True))
        annotations = list(_parse_records(file, records))
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise DataError(f"{file} is not a Label Studio export: {error!r}") from None

    resolver = _PathResolver(file, known_names)
    task_numbers: dict[str, int] = {}
    labels: defaultdict[str, set[str]] = defaultdict(set)
    for annotation in annotations:
        path = resolver.resolve_path(annotation)
        task_numbers.setdefault(path, annotation.task_number)
        labels[path] |= {annotation.label} - {""}
    if conflicts := [f"{p} ({' or '.join(sorted(v))})" for p, v in labels.items() if len(v) > 1]:
        raise DataError(
            f"{file} has conflicting annotations for {format_truncated_list(conflicts)}: delete "
            "the wrong ones, or mark one as ground truth and export as JSON"
        )
    return [(number, path, "".join(labels[path])) for path, number in task_numbers.items()]


def _parse_records(file: Path, records: list[dict[str, Any]]) -> Iterator[_Annotation]:
    """A record is a task, an annotation with its task (cloud storage), or a flat row."""
    label_column = None
    for number, record in enumerate(records, 1):
        if isinstance(record.get("task"), dict):
            record = {"data": record["task"]["data"], "annotations": [record]}
        if isinstance(record.get("data"), dict):
            labels = _parse_task_labels(record)
            data = record["data"]
        else:
            label_column = label_column or _find_label_column(file, records)
            labels, data = [_parse_flat_label(record.get(label_column))], record
        for choices in labels or [[]]:
            if choices is None or len(choices) > 1:
                raise DataError(
                    f"{file}, task {number}: expected one class per image, from a Choices tag"
                )
            yield _Annotation(number, data, str(choices[0]) if choices else "")


def _parse_task_labels(task: dict[str, Any]) -> list[list[str] | None]:
    """The choices of each annotation that counts. None for one with other results only."""
    annotations = task.get("annotations", task.get("completions", []))
    annotations = [a for a in annotations if a["result"] and not a.get("was_cancelled")]
    annotations = [a for a in annotations if a.get("ground_truth")] or annotations
    return [
        [choice for result in a["result"] for choice in result.get("value", {}).get("choices", [])]
        or None
        for a in annotations
    ]


def _parse_flat_label(value: Any) -> list[str] | None:
    """Anything but a single choice is exported as an object or a list, in CSV as JSON text."""
    if isinstance(value, dict | list) or str(value).startswith(('{"', '[{"', '["')):
        return None
    return [] if value is None else [value]


def _find_label_column(file: Path, rows: list[dict[str, Any]]) -> str:
    columns = {name for row in rows for name in row} - {*_METADATA_COLUMNS, _OBJECT_NAME, "path"}
    columns -= {name for name, value in rows[0].items() if _is_image_reference(value)}
    columns = columns & {_CONTROL_NAME} or columns & {"label"} or columns
    if len(columns) > 1:
        raise DataError(
            f"{file}: cannot tell which of {format_truncated_list(sorted(map(str, columns)))} "
            "has the classes; export as JSON"
        )
    return columns.pop() if columns else _CONTROL_NAME


def _is_image_reference(value: object) -> bool:
    return isinstance(value, str) and is_image_name(_parse_url(value))


def _parse_url(url: str) -> str:
    """The file path in a URL of Label Studio's local storage, an upload, or remote storage."""
    if _LOCAL_FILES_URL in url:
        return parse_qs(url.partition("?")[2].replace("+", "%2B")).get("d", [""])[0]
    if _UPLOAD_PREFIX.match(url):
        return unquote(_UPLOAD_PREFIX.sub("", url))
    return unquote(urlsplit(url).path) if url.startswith(("http://", "https://")) else url


class _PathResolver:
    def __init__(self, file: Path, known_names: Collection[str]) -> None:
        self._file, self._known_names = file, set(known_names)
        self._names_by_upload_name = defaultdict(list)
        for name in known_names:
            self._names_by_upload_name[_sanitize_file_name(name)].append(name)

    def resolve_path(self, annotation: _Annotation) -> str:
        origin = f"{self._file}, task {annotation.task_number}"
        if (name := str(annotation.data.get("path"))) in self._known_names:
            return name
        values = [annotation.data.get(_OBJECT_NAME), *annotation.data.values()]
        if (url := next(filter(_is_image_reference, values), None)) is None:
            raise DataError(f"{origin} names no image")
        path = _parse_url(url)
        parts = path.replace("\\", "/").split("/")
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        if match := next((suffix for suffix in suffixes if suffix in self._known_names), None):
            return match
        if _LOCAL_FILES_URL in url and os.path.isfile(f"/{path}"):
            return f"/{path}"
        # An upload keeps the file's name, and loses its directory.
        matches = self._names_by_upload_name[_sanitize_file_name(path)] if len(parts) == 1 else []
        if len(matches) > 1:
            raise DataError(f"{origin}: {path} may be any of {format_truncated_list(matches)}")
        return matches[0] if matches else path


def _sanitize_file_name(path: str) -> str:
    """The name under which Django stores an uploaded file."""
    return re.sub(r"[^-\w.]", "", path.rpartition("/")[2].replace(" ", "_"))
