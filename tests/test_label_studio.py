"""Label Studio's formats. The fixtures follow the examples in its export and import guides."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from amean.data import label_studio
from amean.errors import DataError

NAMES = ["site a/1.jpg", "site b/1.jpg", "site b/my cat+.jpg", "2.jpg"]
METADATA = {
    "annotator": 1,
    "annotation_id": 7,
    "created_at": "2021-03-09T22:16:08.728353Z",
    "updated_at": "2021-03-09T22:16:08.728378Z",
    "lead_time": 4.288,
    "id": 1,
}


def build_annotation(*choices, **fields):
    result = {"from_name": "tag", "to_name": "img", "type": "choices", "id": "Dx_aB91ISN"}
    results = [result | {"value": {"choices": list(choices)}}] if choices else []
    return {"id": "1001", "result": results, "was_cancelled": False, "ground_truth": False} | fields


def build_exported_task(url, *annotations):
    return {
        "id": 1,
        "project": 83,
        "data": {"image": url},
        "annotations": list(annotations),
        "predictions": [{"model_version": "1", "result": build_annotation("suggested")["result"]}],
    }


def read_export(content, name="export.json"):
    file = Path(name)
    if file.suffix == ".json":
        file.write_text(json.dumps(content))
    else:
        with file.open("w", newline="") as stream:
            delimiter = "\t" if file.suffix == ".tsv" else ","
            columns = sorted({column for row in content for column in row})
            writer = csv.DictWriter(
                stream, columns, quoting=csv.QUOTE_NONNUMERIC, delimiter=delimiter
            )
            writer.writeheader()
            writer.writerows(content)
    assert label_studio.is_label_studio_export(file)
    return {path: label for _, path, label in label_studio.read_export(file, NAMES)}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/data/local-files/?d=home/photos/site%20a/1.jpg", "site a/1.jpg"),
        ("/data/local-files/?d=site b/my cat+.jpg", "site b/my cat+.jpg"),
        ("/data/upload/83/0a1b2c3d-my_cat.jpg", "site b/my cat+.jpg"),
        ("https://example.com/photos/site%20b/1.jpg?signature=1", "site b/1.jpg"),
        ("s3://bucket/photos/2.jpg", "2.jpg"),
        ("s3://bucket/site c/1.jpg", "s3://bucket/site c/1.jpg"),
    ],
)
def test_urls_resolve_to_target_names(url, expected):
    assert read_export([build_exported_task(url, build_annotation("cat"))]) == {expected: "cat"}


def test_only_submitted_annotations_are_labels():
    cat, dog = build_annotation("cat"), build_annotation("dog")
    tasks = [
        build_exported_task(NAMES[0]),
        build_exported_task(NAMES[1], dog | {"was_cancelled": True}, build_annotation()),
        build_exported_task(NAMES[2], cat, dog | {"ground_truth": True}),
        build_exported_task(NAMES[3], cat, cat),
    ]
    assert list(read_export(tasks).values()) == ["", "", "dog", "cat"]
    assert read_export(cat | {"task": {"data": {"image": "2.jpg"}}}) == {"2.jpg": "cat"}


@pytest.mark.parametrize("name", ["export.csv", "export.tsv", "export.json"])
def test_flat_exports_are_read(name):
    rows = [
        {"photo": "/data/upload/1/0a1b2c3d-2.jpg", "animal": 'a "cat", or so'} | METADATA,
        {"photo": "/data/local-files/?d=site%20a/1.jpg"} | METADATA,
    ]
    assert read_export(rows, name) == {"2.jpg": 'a "cat", or so', "site a/1.jpg": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([build_exported_task("2.jpg", *map(build_annotation, "ab"))], r"2.jpg \(a or b\)"),
        ([build_exported_task("2.jpg", build_annotation("a", "b"))], "task 1: expected one class"),
        (
            [build_exported_task("2.jpg", {"result": [{"value": {"rectanglelabels": ["a"]}}]})],
            "expected one class",
        ),
        ([{"image": "2.jpg", "tag": [{"rectanglelabels": ["a"]}]}], "expected one class"),
        ([{"image": "2.jpg", "site": "a", "animal": "b"}], "which of animal, site"),
        ([build_exported_task("/data/upload/1/0a1b2c3d-1.jpg")], "any of site a/1.jpg, site b"),
        ([{"data": {"text": "a"}}], "names no image"),
        ([1], "not a Label Studio export"),
    ],
)
def test_ambiguous_exports_are_rejected(content, message):
    with pytest.raises(DataError, match=message):
        read_export(content)


def test_tasks_match_the_labeling_config_and_round_trip():
    classes = ['<a & "b">', "c"]
    view = ElementTree.fromstring(label_studio.build_labeling_config(classes))
    assert [choice.get("value") for choice in view.iter("Choice")] == classes
    url = label_studio.build_local_file_url(Path("/photos", NAMES[2]))
    assert url == "/data/local-files/?d=photos/site%20b/my%20cat%2B.jpg"
    task = label_studio.build_task(NAMES[2], url, (classes[0], 0.5))
    (result,) = task["predictions"][0]["result"]
    assert result["from_name"] == view.find("Choices").get("name")
    assert result["to_name"] == view.find("Image").get("name")
    assert task["data"][view.find("Image").get("value").removeprefix("$")] == url
    assert read_export([task]) == {NAMES[2]: ""}
    assert read_export([task | {"annotations": task["predictions"]}]) == {NAMES[2]: classes[0]}
    row = task["data"] | {"choice": "c"} | METADATA
    assert read_export([row], "export.csv") == {NAMES[2]: "c"}
