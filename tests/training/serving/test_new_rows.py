"""A row's prediction depends on that row alone, and every row gets one or a reason."""

import numpy as np
import pytest
import tensorflow as tf

from pipeline.errors import InputError
from training.serving import export, predict

FAST = {"steps": 60, "optimizer": {"name": "adam", "learning_rate": 0.1}}
BINARY = {"column": "y", "type": "binary"}


@pytest.fixture
def ask(tmp_path, read_csv):
    def ask(run, text, *overrides, keep=()):
        (tmp_path / "new").write_bytes(text if isinstance(text, bytes) else text.encode())
        predict(run.run, tmp_path / "new", tmp_path / "out.csv", overrides=overrides, keep=keep)
        return read_csv(tmp_path / "out.csv")

    return ask


def column(rows, name="prediction"):
    return [row[name] for row in rows]


@pytest.fixture(scope="module")
def fit_text(fit, tmp_path_factory):
    def fit_text(lines, features, label=BINARY, **source):
        path = tmp_path_factory.mktemp("rows") / "train"
        path.write_text("\n".join(lines))
        source = {"format": "csv", "files": {"train": str(path)}, **source}
        return fit({"source": source, "features": features, "label": label}, **FAST)

    return fit_text


@pytest.fixture(scope="module")
def incomes(fit_text):
    """Tabs and decimal commas. An income above 5,000 is positive."""
    amounts = np.random.default_rng(0).integers(1000, 9999, 200).tolist()
    cents = (f"{x:,}".replace(",", ".") + ",50" * (x % 9 == 0) for x in amounts)
    rows = [f"{cell}\ta\t{int(x > 5000)}" for cell, x in zip(cents, amounts, strict=True)]
    return fit_text(["income\tkind\ty", *rows], {"income": "numeric", "kind": "categorical"})


@pytest.fixture(scope="module")
def messages(fit_text):
    rows = ["spam\twin cash now", "ham\tsee you, ok later"] * 40
    label = {**BINARY, "positive": "spam"}
    return fit_text(rows, {"message": "text"}, label, columns=["y", "message"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("income\tkind\n8.500\ta\n1.200\ta\n", ["1", "0"]),
        ("income\tkind\n8.500\ta\n1.200,50\ta\n", ["1", "0"]),
        ("income\tkind\n8500.25\ta\n8500,25\ta\n", ["1", "1"]),
        ("income,kind\n8.500,a\n8500,a\n", ["0", "1"]),
        ("income;kind\n8.500;a\n1,5;a\n", ["1", "0"]),
    ],
)
def test_a_number_is_read_as_it_shows_or_else_as_train_was(incomes, ask, text, expected):
    assert column(ask(incomes, text)) == expected


@pytest.mark.parametrize("text", ["income\tkind\n8.500\ta\n0.25\ta\n", "income;kind\n8.500;a\n"])
def test_a_number_that_stays_ambiguous_gets_a_message(incomes, ask, text):
    with pytest.raises(InputError, match=r"line 2: '8\.500' may be 8\.500 or 8500.*--set"):
        ask(incomes, text)
    assert column(ask(incomes, text, 'data.source.decimal="."'))[0] == "0"


@pytest.mark.parametrize(
    "text",
    [
        "win cash now win cash, ok\nsee you, later\n",
        "ham\twin cash now\nham\tsee you\n",
        "message,id\nwin cash,1\nsee you,2\n",
        "id;message\n1;win cash\n2;see you\n",
        '{"message": "win cash"}\n{"message": "see you"}\n',
    ],
)
def test_a_header_shows_the_columns_and_otherwise_train_does(messages, ask, text):
    assert column(ask(messages, text)) == ["spam", "ham"]


def test_a_file_that_may_lack_either_of_two_columns_gets_a_message(fit_text, ask):
    rows = [f"{n},{n % 7},{'ab'[n % 7 > 3]}" for n in range(70)]
    run = fit_text(rows, {"x": "numeric"}, {"column": "y"}, columns=["id", "x", "y"])
    assert column(ask(run, "1,0\n2,6\n")) == ["a", "b"]
    with pytest.raises(InputError, match="may lack 'y' or 'id'"):
        ask(run, "0,a\n6,b\n")


def test_skipped_lines_take_no_row_from_a_file_without_them(fit_text, ask):
    rows = ["p,q", *(f"{n % 7},{int(n % 7 > 3)}" for n in range(70))]
    run = fit_text(rows, {"x": "numeric"}, columns=["x", "y"], skip_lines=1)
    for top in ("", "p,q\n"):
        assert column(ask(run, f"{top}0,0\n6,1\n")) == ["0", "1"]


def test_a_header_that_train_replaced_still_shows_the_order(fit_text, ask):
    rows = ["Height,Weight,y", *(f"{n % 7},{n % 5},{int(n % 7 > 3)}" for n in range(70))]
    run = fit_text(rows, dict.fromkeys("ab", "numeric"), columns=["a", "b", "y"], skip_lines=1)
    for text in ("Height,Weight,y\n0,4,0\n6,0,0\n", "Weight;id;Height\n4;1;0\n0;2;6\n"):
        assert column(ask(run, text)) == ["0", "1"]


def test_booleans_and_namibia_mean_the_same_in_any_file_and_company(fit_text, ask):
    rows = [f"{n % 2 > 0},{['US', 'NA', ''][n % 3]},{int(n % 6 == 1)}" for n in range(90)]
    run = fit_text(["member,land,y", *rows], dict.fromkeys(["member", "land"], "categorical"))
    header = '"member","land"\n'
    texts = ["member,land\nTrue,NA\n", '{"member": true, "land": "NA"}\n', f"{header}TRUE,NA\n"]
    found = [ask(run, text)[0] for text in (*texts, f"{header}TRUE,NA\nFALSE,US\n")]
    assert set(column(found)) == {"1"}
    assert np.ptp(np.array(column(found, "probability"), float)) < 1e-6


def test_each_of_several_files_is_read_as_it_is_saved(incomes, tmp_path, read_csv):
    files = {
        "a": "income,kind\n9000,a\n",
        "b": '{"income": "5,125", "kind": "a"}\n',
        "c": "kind;income\na;9000\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    predict(incomes.run, [tmp_path / name for name in files], tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert column(rows) == list("101") and [row["file"][-1] for row in rows] == list(files)


def test_every_row_comes_out_with_its_line_and_the_kept_columns(incomes, ask, caplog):
    text = 'id,income,kind,line\n=1,unknown,,x\n,,,\n\n007,9000,"a\nb",NA\n3,1,a,\n,,,\n\n'
    rows = ask(incomes, text, keep=["id", "line"])
    assert column(rows, "line") == ["2", "3", "5", "7", "8"]
    assert column(rows, "id") == ["'=1", "", "007", "3", ""]
    assert column(rows, "input_line") == ["x", "", "NA", "", ""]
    assert [bool(cell) for cell in column(rows)] == [False, True, True, True, True]
    with pytest.raises(InputError, match="no column 'name', which --keep asks for"):
        ask(incomes, text, keep=["name"])


def test_an_empty_cell_of_a_single_column_is_a_row(messages, ask):
    assert column(ask(messages, 'message\nsee you\n""\n\nwin cash\n\n'), "line") == list("2345")


def test_a_column_that_no_row_fills_is_warned_of(incomes, ask, caplog):
    ask(incomes, "income,kind\n,A\n,a\n")
    assert "No row has a value in 'income'" in caplog.text
    assert "such as 'A', which train spells 'a'" in caplog.text


def test_a_class_has_a_column_that_ranks_the_rows(incomes, ask):
    rows = ask(incomes, "income,kind\n" + "".join(f"{x},a\n" for x in range(3000, 7000, 250)))
    no, yes = (np.array(column(rows, f"probability_{name}"), float) for name in "01")
    assert (np.diff(yes) > 0).all() and no + yes == pytest.approx(1, abs=1e-6)
    assert np.array(column(rows, "probability"), float) == pytest.approx(np.maximum(no, yes))


def test_earlier_predictions_are_replaced_unless_they_have_notes(incomes, ask, tmp_path):
    for earlier in ("prediction,probability,reason\n1,0.5,\n", None):
        if earlier:
            (tmp_path / "out.csv").write_text(earlier)
        assert len(ask(incomes, "income,kind\n1,a\n", keep=["kind"])) == 1
    (tmp_path / "out.csv").write_text("prediction,probability,reason,line,checked\n")
    with pytest.raises(InputError, match=r"out\.csv"):
        ask(incomes, "income,kind\n1,a\n")


@pytest.mark.parametrize("has_seen_none", [True, False])
def test_a_row_that_joins_nothing_gets_a_reason_unless_train_had_such(
    fit, ask, write_csv, tmp_path, has_seen_none
):
    plans = write_csv(tmp_path / "plans.csv", [{"user": n, "plan": n % 2} for n in range(10, 20)])
    users = [{"user": n, "y": n % 2} for n in range(10, 20 if has_seen_none else 22)]
    source = {"format": "csv", "files": {"train": str(write_csv(tmp_path / "a.csv", users))}}
    join = {"plans": {"source": {"format": "csv", "files": str(plans)}, "column": "user"}}
    data = {"source": source, "join": join, "features": {"plan": "categorical"}, "label": BINARY}
    run = fit(data, **FAST)
    unmatched, *others = ask(run, "user\n3\n10\n11.0\n")
    assert ("has no match in data.join.plans" in unmatched["reason"]) == has_seen_none
    assert column(others) == ["0", "1"]
    if has_seen_none:
        assert column(ask(run, "user\n010\n11\n")) == ["", "1"]
    else:
        with pytest.raises(InputError, match=r"has '10', and the data has '010'.*--set"):
            ask(run, "user\n010\n")


@pytest.mark.parametrize("keys", [{}, {"hash_buckets": 1000}, {"dynamic": 10}])
@pytest.mark.parametrize("ending", ["", ".0"])
def test_a_whole_number_is_one_category_however_pandas_wrote_it(fit_text, ask, keys, ending):
    rows = ["zone,y", *(f"{10 + n % 4}{ending},{n % 2}" for n in range(80))]
    run = fit_text(rows, {"zone": {"type": "categorical", **keys}})
    found = ask(run, "zone\n10\n11\n10.0\n11.0\n")
    assert column(found) == list("0101")
    assert column(found[:2], "probability") == column(found[2:], "probability")


def test_a_history_of_labels_goes_through_their_map(fit, ask, write_csv, tmp_path):
    kinds = ["up", "down"]
    rows = [{"user": n // 8, "at": 10**9 + n, "x": 0, "y": kinds[n // 8 % 2]} for n in range(160)]
    data = {
        "source": {"format": "csv", "files": str(write_csv(tmp_path / "a.csv", rows))},
        "features": {"x": "numeric"},
        "history": {"earlier": {"column": "y", "time": "at"}},
        "label": {"column": "y", "map": {"up": "good", "down": "bad"}},
        "client": {"column": "user"},
        "split": {"by": "client"},
    }
    run = fit(data, **FAST)
    assert column(ask(run, "x,earlier\n0,up|up\n0,down\n")) == ["good", "bad"]
    export(run.run, tmp_path / "model")
    serve = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"]
    answers = serve(x=tf.zeros(2), earlier=tf.constant([["up", "up"], ["down", ""]]))
    assert answers["prediction"].numpy().tolist() == [b"good", b"bad"]
