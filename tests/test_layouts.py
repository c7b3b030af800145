"""The class level of directory trees."""

from itertools import product
from pathlib import Path

import pytest

from amean.data.layouts import infer_layout
from amean.errors import DataError

SIX_CLASSES = "bike mug pen desk lamp cup"


def expand(*trees):
    """`a b/c` is the images a/c/0.png and b/c/0.png."""
    levels = ([level.split() for level in tree.split("/")] for tree in trees)
    return ["/".join([*names, "0.png"]) for tree in levels for names in product(*tree)]


@pytest.mark.parametrize(
    ("trees", "class_depth"),
    [
        (["cat dog"], 0),
        (["car train"], 0),
        (["valid invalid"], 0),
        (["freight_train toy_train"], 0),
        (["cat/siamese tabby", "dog/pug collie"], 0),
        (["cat dog/train val"], 0),
        (["cat dog/images"], 0),
        (["cat dog/day night"], 0),
        (["cat dog/cam1 cam2 cam3 cam4 cam5"], 0),
        (["cat dog bird fish", "cat dog/misc"], 0),
        (["train val/cat dog"], 1),
        (["Training Testing/cat dog"], 1),
        (["train/cat dog", "test/cat"], 1),
        (["train/cat dog"], 1),
        (["dataset/cat dog"], 1),
        (["seg_train/seg_train/cat dog", "seg_test/seg_test/cat dog"], 2),
        (["amazon webcam/images/cat dog"], 2),
        (["site_a site_b/cat dog"], 1),
        (["photo sketch/train test/cat dog"], 2),
        (["train test/photo sketch/cat dog"], 2),
        ([f"paris rome/{SIX_CLASSES}"], 1),
        (["paris rome/0 1 2 3 4"], 1),
    ],
)
def test_the_class_level_is_recognised(trees, class_depth):
    paths = expand(*trees)
    labels = infer_layout(Path("root"), paths, ()).labels
    assert labels == [path.split("/")[class_depth] for path in paths]


@pytest.mark.parametrize(
    "trees",
    [
        ["red blue/cat dog"],
        ["train val extra/cat dog"],
        [f"good bad/{SIX_CLASSES}"],
        ["smile frown/p1 p2 p3 p4 p5"],
        ["photo/a b", "sketch/c d"],
        ["pets/cat dog"],
        ["train/cat dog", "others"],
    ],
)
def test_an_ambiguous_tree_says_what_to_pass(trees):
    with pytest.raises(DataError, match=r"root is ambiguous.*such as root/\w+, .*--source.*path,"):
        infer_layout(Path("root"), expand(*trees), ())


@pytest.mark.parametrize("trees", [["train test"], ["train/cat dog", "test"]])
def test_a_split_is_never_a_class(trees):
    with pytest.raises(DataError, match=r"needs a directory per class.*test/0\.png"):
        infer_layout(Path("root"), expand(*trees), ())


def test_known_classes_decide_and_pooling_is_reported():
    paths = expand("red blue/train val/cat dog")
    layout = infer_layout(Path("root"), paths, ["cat", "dog"])
    assert (layout.labels, layout.domains) == (["cat", "dog"] * 4, ["red"] * 4 + ["blue"] * 4)
    assert layout.notes == [
        "Pooled the splits of root: train, val",
        "Pooled the domains of root: blue, red",
    ]
    assert infer_layout(Path("root"), paths, ["red", "blue"]).labels == layout.domains
    assert infer_layout(Path("root"), expand("train"), ["car", "train"]).labels == ["train"]
