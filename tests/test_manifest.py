"""Label columns, quoting, missing values and numeric labels in manifests."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from amean.data.listing import list_images
from amean.data.manifest import escape_path_cell
from amean.data.tables import escape_cell, read_table
from amean.errors import DataError


def read_labels(text, **options):
    Path("list.csv").write_text(text, encoding="utf-8")
    return list_images(Path("list.csv"), labelled=True, **options).labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,species,x,y\na.png,cat,1,2\nb.png,dog,3,4", ["cat", "dog"]),
        ("path,y\na.png,0\nb.png,1", ["0", "1"]),
        ("id,path,split,y\n7,a.png,train,0\n8,b.png,val,1", ["0", "1"]),
        ("path,class,label\na.png,0,cat", ["cat"]),
        ('path,label,note\na.png,cat,"two\nlines"\nb.png,dog,', ["cat", "dog"]),
        ("a.png,1\nb.png,1.0\nc.png,1.5\nd.png,1.50x", ["1", "1", "1.5", "1.50x"]),
        ("a.png;0,0\nb.png;1,0", ["0", "1"]),
        ("a.png,1.1\nb.png,1.10\nc.png,2.0", ["1.1", "1.10", "2.0"]),
        ('"a.png" , "cat"  \nb.png , dog', ["cat", "dog"]),
        ("```\na.png,\x1b[32mcat\x1b[0m\nb.png,cat\0\nc.png,\u200bcat\xa0\n```", ["cat"] * 3),
        ("label,path\ncat,a;b.png", ["cat"]),
        ("a.png,None\nb.png,Na\nc.png,?", ["None", "Na", "?"]),
        ("a.png guard dog\nb.png freight train", ["guard dog", "freight train"]),
        ("a.png stage 1\nb.png stage 2", ["stage 1", "stage 2"]),
        ('a.png "2 euro"\nb.png "5 euro"', ["2 euro", "5 euro"]),
        ("a.png 5\" nail\nb.png men's", ['5" nail', "men's"]),
    ],
)
def test_labels_are_read(text, expected):
    assert read_labels(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,species,habitat\na.png,cat,house", r"which column.*species, habitat"),
        ("path,x,y\na.png,1,2", "which column"),
        ("path,split\na.png,train", "which column"),
        ("path,suggested_label\na.png,cat", "which column"),
        ("path,label,label\na.png,cat,dog", "which column"),
        ("a.png,,train\nb.png,cat,train", "which column"),
        ("a.png 0 train\nb.png 1 val", "line 1: the third field, 'train'"),
        ("a.png 0\nb.png 1 val", "line 2: the third field, 'val'"),
        ("a.png cat train\nb.png dog val", "line 1: the third field"),
        ("a.png cat 3 4\nb.png dog 5 6", "line 1: the third field"),
        ("path label place\na.png cat house\nb.png dog yard", "line 2: the third field"),
        ('path,label\na.png,"cat\nb.png,cat\nc.png,"cat"', "line 2: a quote is not closed"),
        ('a.png,cat\nb.png,"dog', "line 2: a quote is not closed"),
        ('a.png,cat\n"b.png,dog\nc.png,dog', "line 2: a quote is not closed"),
        ('path,label,note\na.png,cat,"x\nb.png,dog,"y"', "line 2: a quote is not closed"),
        ('a.png "cat\nb.png dog', "line 1: a quote is not closed"),
        ("a.png,NA\nb.png,nan\nc.png,#N/A\nd.png,cat", "line 1.*'NA'.*'nan'.*line 3.*'#N/A'"),
    ],
)
def test_an_ambiguous_manifest_names_the_file_and_the_cause(text, message):
    with pytest.raises(DataError, match=rf"list\.csv.*{message}"):
        read_labels(text)


def test_a_review_file_yields_only_the_filled_in_labels():
    header = "path,label,suggested_label\n"
    rows = "a.png,,cat\nb.png,dog,cat\nc.png,NA,cat\nd.png\n"
    assert read_labels(header + rows, skip_unlabeled=True) == ["dog"]
    listing = list_images(Path("list.csv"), labelled=True, skip_unlabeled=True)
    assert listing.notes == ["Skipped 1 label(s) such as NA in list.csv"]
    assert read_labels(header + "a.png,,cat\n", skip_unlabeled=True) == []
    assert read_labels(header, skip_unlabeled=True) == []


def test_labels_are_matched_to_known_classes_as_spreadsheets_and_people_respell_them():
    classes = ["1200", "007", "1.0", "NA", "True", "back_pack", "Cat", "cat"]
    labels = ["1200.0", "7", "1", "NA", "TRUE", "Back pack", "CAT", "new"]
    text = "".join(f"{index}.png,{label}\n" for index, label in enumerate(labels))
    assert read_labels(text, known_classes=classes) == [*classes[:6], "CAT", "new"]


@pytest.mark.parametrize("name", ["=1.png", "# 1.png", " 1.png", "-a, b.png"])
def test_an_escaped_path_is_read_back(name):
    with open("list.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([("path", "label"), (escape_path_cell(name), "cat")])
    assert list_images(Path("list.csv"), labelled=True).image_sources == [Path(name)]


def test_read_table():
    Path("table.csv").write_text('\ufeffclass;description\n\n\'=a;"b; c, d"\ne\n', encoding="utf-8")
    assert read_table(Path("table.csv")) == (
        ["class", "description"],
        [["=a", "b; c, d"], ["e", ""]],
    )


WORDS = st.text('bcé犬 ,;"=<.', max_size=5).map(lambda text: f"{text}z".strip())


@settings(max_examples=300)
@given(
    rows=st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5),
    columns=st.permutations(["path", "label", "y"]),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    damage=st.sampled_from(["none", "none", "open quote", "missing label", "extra cell"]),
    damaged_index=st.integers(0, 4),
)
def test_a_manifest_gives_its_entries_or_an_error_that_names_it(
    rows, columns, delimiter, quoting, newline, damage, damaged_index
):
    # A stray quote before a quoted cell that contains the delimiter can form another valid file.
    assume(damage != "open quote" or not any(delimiter in label for _, label in rows))
    expected = [(f"{index}{stem}.png", label) for index, (stem, label) in enumerate(rows)]
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerow(columns)
    for index, (path, label) in enumerate(expected):
        values = {"path": path, "label": escape_cell(label), "y": index}
        cells = [values[column] for column in columns]
        if index != damaged_index % len(rows) or damage == "none":
            writer.writerow(cells)
        elif damage == "open quote":
            stream.write('"')
            writer.writerow(cells)
        elif damage == "missing label":
            writer.writerow(["#N/A" if cell is values["label"] else cell for cell in cells])
        else:
            writer.writerow([*cells, "extra"])
    Path("list.csv").write_text(stream.getvalue(), encoding="utf-8", newline="")
    try:
        listing, message = list_images(Path("list.csv"), labelled=True), None
    except DataError as error:
        listing, message = None, str(error)
    if message:
        assert damage != "none", message
        assert message.startswith("list.csv")
    else:
        assert list(zip(listing.names, listing.labels, strict=True)) == expected


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*',;\t"\n\n \0x1', "a.png", "b.png", "path", "label", "NA"])))
def test_arbitrary_text_gives_image_paths_and_plain_labels_or_an_error(tokens):
    try:
        labels, message = read_labels("".join(tokens)), None
    except DataError as error:
        labels, message = [], str(error)
    assert labels or message.startswith("list.csv")
    assert not any(label in ("", "NA") or "\n" in label for label in labels)
