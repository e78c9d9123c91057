import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emu.errors import ScenarioError
from emu.training import datasets
from emu.training.sample_tables import read_samples

ROWS = "1.5,2,0\n3,4.25,1\n5,6,0\n7,8,1\n"
CLEAN = "a,b,label\n" + ROWS
X, Y = np.arange(40.0).reshape(10, 4), np.arange(10) % 2


def load(path, text=None, label_column=None):
    if text is not None:
        path.write_bytes(text.encode())
    return datasets.load(str(path), label_column, 0.25)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        ROWS.replace(",", " "),
        "0,1,2\n" + ROWS,
        "# a,b,label\n" + ROWS,
        "\ufeffMy samples\r\n\r\n" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Class,a,y\nCat,1.5,2\ndog,3,4.25\ncat,5,6\nDOG,7,8\n",
        ",a,b,target\n0,1.5,2,0.0\n1,3,4.25,1\n2,5,6,0\n3,7,8,1.0\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (path := tmp_path / "own.csv").write_bytes(text.encode())
    features, labels = read_samples(path, None, [])
    assert features.tolist() == [[1.5, 2], [3, 4.25], [5, 6], [7, 8]]
    assert np.unique(labels, return_inverse=True)[1].tolist() == [0, 1, 0, 1]


def test_a_label_that_stands_alone_is_pointed_out(tmp_path):
    (warning,) = load(tmp_path / "own.csv", CLEAN + ROWS + "1,2,11\n").warnings
    assert "only one sample has the label '11'" in warning


def test_another_column_can_hold_the_labels(tmp_path):
    assert load(tmp_path / "own.csv", CLEAN.replace("label", "Kind"), "kind").classes == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "1,2\n", "row 6: it ends after 2 of 3 cells: its label is missing, or the rows are ragged"),
        (CLEAN + "1,2,0,4\n", "row 6: there are more cells"),
        (ROWS + "1,2,0,4\n", "row 5: the rows are ragged"),
        (ROWS + "1,2\n", "row 5: it ends after 2 of 3"),
        (CLEAN + "1,2,NA\n", "row 6.*label is missing"),
        (CLEAN + "1,2,0.5\n", "row 6.*fraction"),
        (CLEAN + "1,nan,0\n", 'row 6, column "b"'),
        (CLEAN + "1,1e300,0\n", "sample 4"),
        (CLEAN.replace("label", "c"), "label_column"),
        (CLEAN.replace(",1\n", ",0\n"), "two classes"),
        ("", "empty"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, cause):
    with pytest.raises(ScenarioError, match=cause):
        load(tmp_path / "own.csv", text)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(["", "a,label\n", ROWS]), st.text('01.,;"# \nae-', max_size=30))
def test_any_text_is_read_or_refused(tmp_path_factory, start, text):
    try:
        dataset = load(tmp_path_factory.mktemp("any") / "own.csv", start + text)
    except ScenarioError as error:
        assert "own.csv" in str(error) or "test_share" in str(error)
    else:
        assert np.isfinite(dataset.train.features).all()


def test_the_test_set_is_held_out_of_batches_and_of_the_scaling(tmp_path):
    np.savez(path := tmp_path / "own.npz", X=X.reshape(10, 2, 2), labels=np.eye(2)[Y])
    dataset = load(path)
    train, test = (set(part.features[:, 0]) for part in (dataset.train, dataset.test))
    assert (len(train), len(test), train & test) == (8, 2, set())
    assert dataset.train.features.mean(0) == pytest.approx(0, abs=1e-6)
    assert dataset.train.features.std(0) == pytest.approx(1)


def test_a_file_may_bring_its_own_test_set(tmp_path):
    np.savez(path := tmp_path / "own.npz", x_train=X[:4], y_train=Y[:4], x_test=X[4:], y_test=Y[4:])
    assert load(path).test.labels.tolist() == Y[4:].tolist()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X}, "has no labels"),
        ({"x": X, "y": Y[1:]}, "needs one label"),
        ({"x": X, "y": np.where(Y, np.nan, 0)}, "sample 1 .* has no label"),
        ({"x": np.array([[1], [2, 3]], object), "y": Y[:2]}, "ragged"),
        ({"x_train": X, "y_train": Y}, "x_test"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, 1:], "y_test": Y}, "different numbers of features"),
    ],
)
def test_bad_arrays_name_the_cause(tmp_path, arrays, cause):
    np.savez(path := tmp_path / "own.npz", **arrays)
    with pytest.raises(ScenarioError, match=cause):
        load(path)


def test_missing_and_damaged_files(tmp_path):
    with pytest.raises(ScenarioError, match="cannot read"):
        load(tmp_path / "none.csv")
    with pytest.raises(ScenarioError, match="damaged"):
        load(tmp_path / "own.npz", "PK")


def test_digits_name_their_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(ScenarioError, match="pip install scikit-learn"):
        datasets.load("digits", None, 0.123)


def test_a_test_set_beside_plain_x_and_y_is_used(tmp_path):
    np.savez(tmp_path / "own.npz", x=X, y=Y, x_test=X[:4], y_test=Y[:4])
    dataset = load(tmp_path / "own.npz", label_column="kind")
    assert (len(dataset.train.labels), len(dataset.test.labels)) == (10, 4)
    assert "label_column changes nothing" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("header", "taken"),
    [("x,y,kind", "y"), ("a,label,target", "label"), ("x,y,label", None), ("x,b,y", None)],
)
def test_a_doubtful_label_column_is_named(tmp_path, header, taken):
    warnings = load(tmp_path / "own.csv", header + "\n" + "1,0,0\n2,1,1\n" * 2).warnings
    assert [f'"{taken}" is taken for the labels' in text for text in warnings] == ([True] if taken else [])
