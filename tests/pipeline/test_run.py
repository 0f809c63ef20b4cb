"""The command, and its care of the output folder."""

import errno
import gzip
import json
import os
from pathlib import Path

import pytest

from pipeline import run
from pipeline.job.output import DatasetFolder
from pipeline.job.stages import finish, read
from pipeline.sources.csv import CsvSource
from pipeline.storage import disk


@pytest.fixture
def command(tmp_path, write_table, capsys):
    """Runs the command on `rows.csv` into `out`; returns its status, output and messages."""
    write_table(row=range(100), user="ab" * 50)
    data = {
        "source": {"format": "csv", "files": "*.csv"},
        "features": {"row": "integer"},
        "client": {"column": "user"},
    }
    (tmp_path / "config.yaml").write_text(json.dumps({"data": data}))

    def call(*flags):
        places = ["--config", str(tmp_path / "config.yaml"), "--output", str(tmp_path / "out")]
        return run.command([*places, *flags]), *capsys.readouterr()

    return call


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_rerun_says_that_it_is_done(command, tmp_path):
    status, summary, _ = command()
    assert status == 0
    assert summary.split()[:3] == ["rows", "read", "100"]
    assert "2 clients" in summary
    written = (tmp_path / "out/manifest.json").stat().st_mtime_ns

    status, again, messages = command("--set", "federated.rounds=3")
    assert (status, again) == (0, summary)
    assert "already prepared" in messages
    assert (tmp_path / "out/manifest.json").stat().st_mtime_ns == written


def test_a_changed_section_needs_overwrite_which_spares_other_files(command, tmp_path):
    command()
    (tmp_path / "out/test/notes.txt").write_text("mine")
    change = ["--set", "data.split.test=0", "--set", "data.client=null"]

    status, _, message = command(*change)
    assert status == 2
    assert "data.split.test (was 0.1, now 0.0)" in message
    assert command(*change, "--overwrite")[0] == 0
    assert files(tmp_path / "out/test") == {"notes.txt": b"mine"}
    assert not (tmp_path / "out/clients").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda write, _: write(row=range(100), user="ba" * 50), "rows.csv has changed"),
        (lambda write, _: write("more.csv", row=[1], user="a"), "more.csv has joined"),
        (lambda _, out: os.remove(out / "train/part-00000.tfrecord"), "has lost its file train/"),
        (lambda _, out: os.truncate(out / "manifest.json", 300), "manifest.json is damaged"),
    ],
)
def test_changed_files_are_noticed(command, write_table, tmp_path, change, message):
    command()
    change(write_table, tmp_path / "out")
    status, _, messages = command()
    assert status == 2
    assert message in messages
    assert command("--overwrite")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "data.features.rwo=numeric"], "rwo"),
        (["--set", "data.source.files=row.csv"], "does not exist. Did you mean 'rows.csv'?"),
        (["--set", "data.source.files='*.tsv'"], "no file matches"),
        (["--set", "data.source.files=a*.tsv"], "no file matches"),
        (["--set", "data.source.files=empty"], "the file is empty"),
        (["--set", "data.source.files=[rows.csv, '*.csv']"], "matched twice"),
        (["--set", "data.source.files={train: rows.csv, test: link}"], "both train and test"),
        (["--overwite"], "--overwite: unknown flag. Did you mean '--overwrite'?"),
        (["--direct_num_worker=2"], "Did you mean '--direct_num_workers'?"),
        (["--direct_num_workers=two"], "invalid int value"),
        (["--direct_num_workers=-1"], "0 for every core"),
        (["--runner=Nope"], "--runner Nope"),
    ],
)
def test_a_mistake_is_one_message_and_overwrites_nothing(command, tmp_path, flags, message):
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("rows.csv")
    command()
    before = files(tmp_path / "out")

    status, summary, messages = command("--overwrite", *flags)
    assert (status, summary, messages.count("\n")) == (2, "", 1)
    assert message in messages
    assert files(tmp_path / "out") == before


def test_an_error_on_a_worker_is_one_message(command, write_table, tmp_path, monkeypatch):
    # The look at the file's start, before the job, must not reach the fault.
    monkeypatch.setattr(CsvSource, "check", lambda *_: None)
    path = Path(write_table(row=range(3000), user="ab" * 1500))
    path.write_bytes(gzip.compress(path.read_bytes(), 1)[:-20])

    status, _, messages = command()
    assert status == 2
    assert messages.splitlines()[1:] == [
        f"error: {path}: the compressed file is cut short. Copy it again."
    ]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["manifest.json", "train/part-00000.tfrecord"])
def test_a_foreign_folder_is_left_alone(command, tmp_path, name):
    (tmp_path / "out/train").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("{}")

    status, _, message = command("--overwrite")
    assert status == 2
    assert f"{name} is not part of a dataset" in message
    assert files(tmp_path / "out") == {name: b"{}"}


@pytest.mark.parametrize("replacing", [False, True])
def test_a_killed_job_costs_no_dataset_and_a_rerun_cleans_up(
    command, tmp_path, monkeypatch, replacing
):
    class Killed(BaseException):
        pass

    def die(*_):
        raise Killed

    command("--set", "data.split.test=0")
    clean, top = files(tmp_path / "out"), "_next/" * replacing
    if not replacing:
        (tmp_path / "out/manifest.json").unlink()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(DatasetFolder, "commit", die)
        command("--overwrite")
    left = files(tmp_path / "out")
    assert clean.items() < left.items() if replacing else "manifest.json" not in left
    assert {f"{top}test/part-00000.tfrecord", f"{top}_scratch/deal"} < left.keys()

    assert command("--set", "data.split.test=0", *["--overwrite"] * replacing)[0] == 0
    assert files(tmp_path / "out") == clean
    assert all(any(path.iterdir()) for path in (tmp_path / "out").rglob("*") if path.is_dir())


def test_bad_rows_do_not_cost_the_dataset_that_they_were_to_replace(command, write_table, tmp_path):
    command()
    before = files(tmp_path / "out")
    write_table(row=[*range(50), *["x"] * 50], user="ab" * 50)
    status, _, message = command("--overwrite")
    after = files(tmp_path / "out")
    assert status == 2 and f"All are in {tmp_path}/out/_next/rejected/rows.jsonl" in message
    assert after.pop("_next/rejected/rows.jsonl").count(b"\n") == 50 and after == before


@pytest.mark.parametrize("stays_full", [False, True])
@pytest.mark.parametrize("name", ["_scratch/read", "train/part", "_scratch/manifest", "manifest"])
def test_a_full_disk_is_one_line(command, tmp_path, monkeypatch, caplog, name, stays_full):
    command()
    before, replace, failed = files(tmp_path / "out"), os.replace, []

    def fill_up(draft, path):
        if f"_next/{name}" in path or (failed and stays_full):
            failed.append(path)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), draft)
        replace(draft, path)

    monkeypatch.setattr(disk.os, "replace", fill_up)
    status, _, messages = command("--overwrite")
    assert status == 1 and not [record for record in caplog.records if record.exc_info]
    assert messages.splitlines()[-1].startswith(f"error: No space left on device: '{tmp_path}/out/")
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize("change", ["same size", "grown", "cut short", "deleted"])
@pytest.mark.parametrize("before", [read, finish])
def test_a_source_that_changes_under_the_job_fails_it(
    command, tmp_path, monkeypatch, change, before
):
    path, task = tmp_path / "rows.csv", before.run
    text = path.read_text()
    os.utime(path, (0, 0))
    edits = {"same size": text.replace("a", "c"), "grown": text + "7,a\n", "cut short": text[:50]}

    def change_and_run(*arguments):
        path.write_text(edits[change]) if change in edits else path.unlink()
        return task(*arguments)

    monkeypatch.setattr(before, "run", change_and_run)
    status, _, messages = command()
    assert status == 2
    assert f"error: {path} changed while the job ran" in messages
    assert files(tmp_path / "out").keys() <= {".fedbeam", "rejected/rows.jsonl"}


def test_a_bug_on_a_worker_is_not_taken_for_bad_input(command, monkeypatch):
    monkeypatch.setattr(finish, "_split", None)
    with pytest.raises(Exception, match="not callable"):
        command()


def test_two_jobs_cannot_share_an_output(command, tmp_path):
    with DatasetFolder(tmp_path / "out").rewriting([]):
        status, _, message = command()
    assert status == 2
    assert "another job" in message
