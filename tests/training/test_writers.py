import csv

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from models.media import Histogram, Image, Text
from pipeline.errors import InputError
from pipeline.storage import outputs
from training.runs.writers import EVENTS, CsvWriter, TensorBoardWriter, read_csv

ROWS = [{"step": 1, "loss": 0.1}, {"step": 2, "loss": 1 / 3, "auc": 0.5}, {"step": 3, "loss": 1e-9}]


class Folder(outputs.Output):
    def files(self):
        return dict.fromkeys(["metrics.csv", f"logs/{EVENTS}"], outputs.by_name)


def test_each_row_is_on_disk_at_once_and_a_new_column_joins_the_header(tmp_path):
    path = tmp_path / "metrics.csv"
    writer = CsvWriter(Folder(tmp_path), "metrics.csv", [])
    for count, row in enumerate(ROWS, 1):
        writer.write(row)
        assert read_csv(str(path)) == ROWS[:count]
    assert [row["auc"] for row in csv.DictReader(path.open())] == ["", "0.5", ""]


def test_a_torn_last_row_is_dropped(tmp_path):
    (tmp_path / "metrics.csv").write_text("step,loss\n1,0.1\n2,0.3")
    assert read_csv(str(tmp_path / "metrics.csv")) == ROWS[:1]


def test_a_spoilt_row_is_named(tmp_path):
    (tmp_path / "metrics.csv").write_text("step,loss\n1,0.1\n2,x\n")
    with pytest.raises(InputError, match="line 3"):
        read_csv(str(tmp_path / "metrics.csv"))


def test_tensorboard_forgets_what_lies_after_a_resume(tmp_path):
    TensorBoardWriter(Folder(tmp_path), "logs", ROWS).close()
    resumed = TensorBoardWriter(Folder(tmp_path), "logs", ROWS[:1])
    resumed.write({"step": 2, "loss": 7.0})
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert [(e.step, round(e.value, 6)) for e in events.Scalars("loss")] == [(1, 0.1), (2, 7.0)]


def test_media_outlive_a_resume_and_a_torn_record_up_to_the_rows_kept(tmp_path):
    pixels = np.array([[[0.0], [0.5]], [[2.0], [np.nan]]])
    media = {"a": Image(pixels), "b": Text("*to*\nbe"), "c": Histogram(np.array([1, 2, np.inf]))}
    first = TensorBoardWriter(Folder(tmp_path), "logs", [])
    for row in ROWS:
        first.write(row, media)
    first.close()
    (path,) = tmp_path.glob("logs/*")
    path.write_bytes(path.read_bytes()[:-3])
    TensorBoardWriter(Folder(tmp_path), "logs", ROWS[:1]).close()
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    (image,), (text,), (histogram,) = events.Images("a"), events.Tensors("b"), events.Tensors("c")
    assert image.step == text.step == histogram.step == 1
    assert tf.io.decode_png(image.encoded_image_string).numpy().ravel().tolist() == [0, 128, 255, 0]
    assert text.tensor_proto.string_val == [b"    *to*\n    be"]
    assert tf.make_ndarray(histogram.tensor_proto)[:, 2].sum() == 2


def test_a_users_name_is_no_formula_in_the_header_and_survives_a_resume(tmp_path):
    path, row = str(tmp_path / "metrics.csv"), {"step": 1, "=A1/admitted": -2.5, "a;@b\n+c": 3}
    CsvWriter(Folder(tmp_path), "metrics.csv", []).write(row)
    CsvWriter(Folder(tmp_path), "metrics.csv", read_csv(path)).write(row)
    assert read_csv(path) == [row, row]
    with open(path, newline="") as file:
        header, first, _ = csv.reader(file)
    assert (header, first) == (["step", "'=A1/admitted", "a;'@b\n'+c"], ["1", "-2.5", "3"])
