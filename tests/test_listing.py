"""Directory and manifest variants give the same listing as clean ones."""

import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amean.data.listing import list_images
from amean.data.manifest import escape_cell
from amean.errors import DataError

CLEAN = {"cat/a 1.jpg": "cat", "cat/b.PNG": "cat", "ours blanc/é 犬.Tiff": "ours blanc"}


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def read_labels(path):
    listing = list_images(Path(path), labelled=True)
    assert all(file.exists() for file in listing.image_sources)
    files = [Path(*file.parts[-2:]).as_posix() for file in listing.image_sources]
    return dict(zip(files, listing.labels, strict=True))


@pytest.fixture(autouse=True)
def _create_clean_tree(_seeded_in_own_directory):
    create_files(*(f"set/{name}" for name in CLEAN))


def test_system_files_are_ignored_and_other_files_are_reported():
    system_files = [
        ".DS_Store",
        "cat/._b.PNG",
        "__MACOSX/cat/x.jpg",
        "cat/Thumbs.db",
        "desktop.ini",
    ]
    system_files += [
        "cat/.ipynb_checkpoints/b-checkpoint.png",
        "$RECYCLE.BIN/x.jpg",
        "cat/@eaDir/x.jpg",
    ]
    create_files(*(f"set/{name}" for name in system_files), "set/cat/notes.txt")
    Path("set/bird").mkdir()
    assert read_labels("set") == CLEAN
    assert list_images(Path("set"), labelled=True).notes == [
        "Not images, left out of set: cat/notes.txt",
        "Class directories without images in set: bird",
    ]


def test_links_are_followed_and_loops_add_nothing():
    create_files("elsewhere/x.jpg", "beside/y.jpg")
    links = {"set/dog": "../elsewhere", "set/cat/loop": "..", "set/up": "..", "set/self": "self"}
    links |= {"set/cat/here": ".", "set/cat/c.jpg": "../../beside/y.jpg", "set/alias": "cat"}
    for link, link_target in links.items():
        Path(link).symlink_to(link_target)
    assert read_labels("set") == CLEAN | {"dog/x.jpg": "dog", "cat/c.jpg": "cat"}


def test_accents_match_whichever_way_they_are_stored():
    create_files(unicodedata.normalize("NFD", "mac/café/thé.jpg"))
    Path("mac/list.txt").write_text("café/thé.jpg café\n", encoding="utf-8")
    assert [*read_labels("mac").values()] == [*read_labels("mac/list.txt").values()] == ["café"]


def test_images_outside_any_class_are_an_error():
    create_files("set/stray.jpg")
    with pytest.raises(DataError, match=r"directory per class.*stray\.jpg"):
        read_labels("set")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{path} {label}"),
        ("", "{path}\t{label}"),
        ("", "{path},{label}"),
        ("", '"{path}" {label}'),
        ("", "  {path}   {label}  "),
        ("", "{windows};{label};;"),
        ("path,label", '"{path}", "{label}"'),
        ("Path;Label", "{path};{label}"),
        ("label,file", "{label},{path}"),
        (",path,size,Class", "7,{path},12,{label}"),
        ("sep=;\nMy pictures;\n;\npath;label", "{path};{label}\n;"),
        ("# from a.jpg on", "{path} {label}"),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_manifest_dialects(header, line, encoding, newline):
    rows = [line.format(path=p, windows=p.replace("/", "\\"), label=c) for p, c in CLEAN.items()]
    text = "\n\n".join(filter(None, [header, *rows])) + "\n \n"
    Path("set/list.csv").write_text(text, encoding=encoding, newline=newline)
    assert read_labels("set/list.csv") == CLEAN
    unlabelled = list_images(Path("set/list.csv"), labelled=False)
    assert unlabelled.image_sources == [Path("set", name) for name in CLEAN]


@pytest.mark.parametrize(
    ("text", "labelled"),
    [
        ("a, b.jpg\n#1.jpg\n", False),
        ("path\n#1.jpg\na, b.jpg\n", False),
        ("a, b.jpg x\n#1.jpg y", True),
    ],
)
def test_commas_and_hashes_in_paths(text, labelled):
    create_files("a, b.jpg", "#1.jpg")
    Path("list.txt").write_text(text)
    assert sorted(list_images(Path("list.txt"), labelled=labelled).names) == ["#1.jpg", "a, b.jpg"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg,cat\nb.jpg,\n", "line 2: b.jpg has no label"),
        (b"a.jpg cat\nb cat\n", "line 2: 'b cat' is not an image file name"),
        (b"path,label\na,cat\nb.jpg,cat\n", "line 2: 'a' is not an image file name"),
        (b"list.csv,cat\nb.jpg,cat\n", "line 1: 'list.csv' is not an image file name"),
        (b"a.jpg,cat\na.jpg,dog\n", "'cat' on line 1 and 'dog' on line 2"),
        (b"a.jpg,cat,3\n", "cannot tell which column"),
        (b"path,label\na.jpg,cat, big\n", "line 2: more cells than"),
        ("é.jpg,cat".encode("cp1252"), "save it as CSV UTF-8"),
        (b"path,label\n", "holds no images"),
    ],
)
def test_an_ambiguous_list_names_the_cause(content, message):
    Path("list.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_labels("list.csv")


def test_too_many_images_are_refused(monkeypatch):
    monkeypatch.setattr("amean.data.directories.MAX_IMAGES", 2)
    Path("list.txt").write_text("\n".join(f"{name} x" for name in CLEAN), encoding="utf-8")
    for path in ("set", "list.txt"):
        with pytest.raises(DataError, match="limit of 2 images"):
            read_labels(path)


@given(st.text("=+-@\t1.a(", max_size=6))
def test_a_cell_is_a_number_or_starts_no_formula(text):
    cell = escape_cell(text)
    assert cell in (text, f"'{text}")
    if cell.startswith(tuple("=+-@\t")):
        assert cell[1:].replace(".", "", 1).isdigit()
