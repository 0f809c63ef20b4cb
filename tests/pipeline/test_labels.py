import pytest

from pipeline.errors import InputError
from pipeline.sections import labels


@pytest.fixture
def labelled(write_table, prepare_data):
    def prepare(train, test=None, **label):
        given = {"train": train} | ({"test": test} if test else {})
        files = {s: write_table(f"{s}.csv", row=range(len(y)), y=y) for s, y in given.items()}
        return prepare_data(files, label={"column": "y", **label})

    return prepare


def test_class(labelled):
    label = labelled(["b", "007", "b"]).manifest.label
    assert (label.vocabulary, label.counts) == (["007", "b"], [1, 2])


def test_number(labelled):
    data = labelled([1, 2, 6], [100], type="number")
    assert sorted(data.values("train", "y")) == [1.0, 2.0, 6.0]
    assert (data.manifest.label.statistics.mean, data.manifest.label.statistics.max) == (3, 6)
    assert list(data.manifest.features) == ["row"]


def test_above_is_strict_and_keeps_the_number(labelled):
    data = labelled([0.1, 0.1, -3, 2.5], type="binary", above=0.1)
    assert data.manifest.label.counts == [3, 1]
    assert max(data.values("train", "y")) == 2.5


@pytest.mark.parametrize(
    ("values", "keys", "positive", "counts"),
    [
        (["0", "1", "1.0"], {}, ["1", "1.0"], [1, 2]),
        (["Yes", "no", "FALSE"], {}, ["Yes"], [2, 1]),
        (["no", "no"], {}, ["yes"], [2, 0]),
        (["spam", "junk", "ham"], {"positive": ["spam", "junk"]}, ["junk", "spam"], [1, 2]),
        (["true", "false"], {"positive": True}, ["true"], [1, 1]),
        (["y", "n"], {"map": {"y": 1, "n": 0}}, ["1"], [1, 1]),
    ],
)
def test_binary(labelled, values, keys, positive, counts):
    label = labelled(values, type="binary", **keys).manifest.label
    assert (label.positive, label.counts) == (positive, counts)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, r"holds 'ham', 'spam'.*data\.label\.positive"),
        ({"positive": "junk"}, "'junk' never occurs.*'ham', 'spam'"),
    ],
)
def test_binary_needs_to_know_what_is_positive(labelled, keys, message):
    with pytest.raises(InputError, match=message):
        labelled(["ham", "spam"], type="binary", **keys)


@pytest.mark.parametrize("keys", [{}, {"type": "binary", "positive": "hi"}])
def test_another_spelling_in_test_is_refused_until_mapped(labelled, keys):
    train, test = ["lo", "hi"] * 5, ["lo.", "hi."] * 5
    with pytest.raises(InputError, match=r"'hi\.'.*data\.label\.(map|exact)"):
        labelled(train, test, **keys)
    data = labelled(train, test, map={"lo.": "lo", "hi.": "hi"}, **keys)
    assert set(data.values("test", "y")) == {b"lo", b"hi"}


def test_a_stray_label_in_test_is_a_warning(labelled):
    manifest = labelled("ab", "ab" * 20 + "c").manifest
    assert "1 of 41 test examples have a label that train lacks: 'c'" in manifest.warnings[0]


def test_labels_that_a_carved_split_took_are_a_warning(write_table, prepare_data):
    manifest = prepare_data(write_table(row=range(99), y=range(99)), label={"column": "y"}).manifest
    assert sum("train lacks" in warning for warning in manifest.warnings) == 2


def test_too_many_classes(labelled, monkeypatch):
    monkeypatch.setattr(labels, "MAX_CLASSES", 3)
    with pytest.raises(InputError, match="limit of 3 different values"):
        labelled("abcd")
