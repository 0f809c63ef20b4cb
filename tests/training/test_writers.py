import csv

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.errors import InputError
from training.writers import CsvWriter, TensorBoardWriter, read_csv

ROWS = [{"step": 1, "loss": 0.1}, {"step": 2, "loss": 1 / 3, "auc": 0.5}, {"step": 3, "loss": 1e-9}]


def test_each_row_is_on_disk_at_once_and_a_new_column_joins_the_header(tmp_path):
    path = tmp_path / "metrics.csv"
    writer = CsvWriter(str(path), [])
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
    TensorBoardWriter(str(tmp_path), ROWS).close()
    resumed = TensorBoardWriter(str(tmp_path), ROWS[:1])
    resumed.write({"step": 2, "loss": 7.0})
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(e.step, round(e.value, 6)) for e in events.Scalars("loss")] == [(1, 0.1), (2, 7.0)]
