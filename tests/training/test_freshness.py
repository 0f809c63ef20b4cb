"""A result, and whatever is served from it, describes what ran."""

import importlib
import random
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import federated.run
import training.run
from launch.report import write_report
from pipeline.config import Config, load_config
from pipeline.errors import InputError
from pipeline.prepared.manifest import Manifest
from pipeline.run import prepare
from tests.folders import contents
from training.central import CentralTrainer
from training.runs import served
from training.runs.run_folder import RunFolder
from training.serving import evaluate, export, predict

FILES = {
    "own.py": """import keras
from freshness_widths import WIDTH

def build(spec):
    x = keras.layers.Dense(WIDTH, activation="relu")(spec.vector())
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs)(x))
""",
    "freshness_widths.py": "WIDTH = 3\n",
    "parts.py": """from federated.aggregators.mean import Mean
from federated.algorithms.fedavg import FedAvg

class Algorithm(FedAvg):
    version = 1
""",
    "combiner.py": """from federated.aggregators.mean import Mean

class Combiner(Mean):
    version = 1
""",
    "clean.py": "from freshness_factor import FACTOR\n\ndef same(batch):\n    return batch\n",
    "freshness_factor.py": "FACTOR = 1\n",
}
VALUES = {
    "data": {
        "source": {"format": "csv", "files": "rows*.csv"},
        "transform": "clean.py:same",
        "features": {"x": "numeric"},
        "label": {"column": "y", "type": "binary"},
        "client": {"column": "user"},
    },
    "model": "own.py:build",
    "central": {
        "search": False,
        "steps": 4,
        "steps_per_loop": 1,
        "steps_per_checkpoint": 2,
        "xla": False,
    },
    "federated": {
        **{"search": False, "rounds": 1, "clients_per_round": 2, "xla": False},
        **{"algorithm": "parts.py:Algorithm", "aggregator": "combiner.py:Combiner"},
    },
}


def write_rows(path, seed):
    rows = (f"{x:.3f},u{n % 4},{int(x > 0)}\n" for n, x in enumerate(normal(seed)))
    path.write_text("x,user,y\n" + "".join(rows))


def normal(seed):
    return np.random.default_rng(seed).normal(size=120)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


class Project:
    def __init__(self, folder):
        self.folder, self.config = folder, Config(VALUES, str(folder))
        self.data, self.run = folder / "data", folder / "run"

    def train(self, *overrides, trainer=training.run, **flags):
        return trainer.train(load_config(self.config, overrides), self.data, self.run, **flags)

    def predictions(self, *overrides):
        output = self.folder / "out.csv"
        predict(self.run, self.folder / "rows.csv", output, overrides=overrides)
        return output.read_text()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
        monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)
    write_rows(tmp_path / "rows.csv", 0)
    prepare((found := Project(tmp_path)).config, found.data)
    return found


def test_an_edited_model_is_not_done_and_the_run_still_serves_its_own(project):
    result, before = project.train(), project.predictions()
    edit(project.folder / "own.py", "def build(spec):", "# A comment.\ndef build( spec ):")
    assert project.train() == result
    edit(project.folder / "own.py", "relu", "tanh")
    with pytest.raises(InputError, match=r"trained before .*own\.py changed"):
        project.train()
    assert project.predictions() == before
    (project.folder / "own.py").unlink()
    assert project.predictions() == before


def test_an_edited_module_beside_the_model_is_noticed_and_read_anew(project):
    importlib.import_module("freshness_widths")  # As a notebook would have.
    project.train()
    before = project.predictions()
    edit(project.folder / "freshness_widths.py", "3", "10")
    with pytest.raises(InputError, match=r"freshness_widths\.py changed"):
        project.train()
    assert project.predictions() == before
    project.train(overwrite=True)
    assert served.of_run(str(project.run))[1]["dense/kernel"].shape == (1, 10)


def test_a_project_that_has_moved_trains_on_and_a_copy_has_its_own_modules(project):
    project.train()
    copy = Project(shutil.copytree(project.folder, project.folder / "copy"))
    assert copy.train("central.steps=5")["steps"] == 5
    edit(copy.folder / "freshness_widths.py", "3", "10")
    copy.train(overwrite=True)
    assert served.of_run(str(copy.run))[1]["dense/kernel"].shape == (1, 10)


def test_the_report_tells_versions_of_a_model_apart(project):
    project.train()
    first = shutil.move(project.run, project.folder / "first")
    edit(project.folder / "own.py", "relu", "tanh")
    project.train("seed=1")
    write_report([first, project.run], page := project.folder / "report.html")
    assert "own.py:build (version 2)" in page.read_text() and "2 seeds" not in page.read_text()


def test_an_edited_algorithm_or_aggregator_is_not_done_nor_is_a_new_client_eval(project):
    first = project.train(trainer=federated.run)
    for name in ("parts.py", "combiner.py"):
        edit(project.folder / name, "version = 1", "version = 2")
        with pytest.raises(InputError, match=f"trained before .*{name} changed"):
            project.train(trainer=federated.run)
        edit(project.folder / name, "version = 2", "version = 1")
    second = project.train("federated.client_eval={}", trainer=federated.run)
    assert "seen" in second["test"].keys() - first["test"].keys()
    assert second["weights_sha256"] == first["weights_sha256"]


def test_an_edit_to_the_runs_own_config_is_not_taken_for_what_ran(project):
    project.train()
    edit(project.run / "config.yaml", "batch_size: 256", "batch_size: 16")
    with pytest.raises(InputError, match=r"batch_size \(was 256, now 16\)"):
        training.run.train(project.run / "config.yaml", project.data, project.run)
    assert RunFolder(project.run).read_config()["central"]["batch_size"] == 256


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: write_rows(folder / "rows.csv", 1), r"rows\.csv has changed"),
        (lambda folder: write_rows(folder / "rows2.csv", 1), r"rows2\.csv has joined"),
        (lambda folder: edit(folder / "freshness_factor.py", "1", "2"), r"factor\.py has changed"),
    ],
)
def test_a_trainer_refuses_a_changed_source_that_it_can_see(project, change, message):
    change(project.folder)
    for trainer in (training.run, federated.run):
        with pytest.raises(InputError, match=message):
            project.train(trainer=trainer)
    with pytest.raises(InputError, match=message):
        prepare(project.config, project.data)
    assert not project.run.exists()


def test_a_trainer_takes_sources_that_are_only_touched_or_absent(project):
    write_rows(project.folder / "rows.csv", 0)
    result = project.train()
    (project.folder / "rows.csv").unlink()
    assert project.train() == result


@pytest.mark.parametrize("name", ["clean.py", "freshness_factor.py"])
def test_predict_takes_an_edited_transform_only_when_told_to(project, name):
    project.train()
    with (project.folder / name).open("a") as file:
        file.write("FACTOR = 2\n")
    with pytest.raises(InputError, match=f"{name} has changed since the run's data"):
        project.predictions()
    assert project.predictions(f"data.transform={project.folder}/clean.py:same")


@pytest.mark.parametrize("joined", [False, True])
def test_edited_images_behind_a_column_of_paths_are_noticed(tmp_path, joined):
    for number in range(12):
        Image.new("L", (2, 2), number).save(tmp_path / f"{number}.png")
    lines = [f"{n},{n}.png,{n % 2}" for n in range(13)]  # The last has no file.
    (tmp_path / "photos.csv").write_text("\n".join(["id,photo,y", *lines]))
    (tmp_path / "ids.csv").write_text("\n".join(["id", *map(str, range(12))]))
    source = {"format": "csv", "files": "photos.csv"}
    data = {"source": source, "features": {"photo": "image"}, "label": {"column": "y"}}
    if joined:
        join = {"photos": {"source": source, "column": "id"}}
        data |= {"source": source | {"files": "ids.csv"}, "join": join}
    central = {"steps": 1, "search": False, "xla": False}
    values = {"data": data | {"max_rejected": 0.5}, "model": "linear", "central": central}
    config, folders = Config(values, str(tmp_path)), (tmp_path / "data", tmp_path / "run")
    manifest = prepare(config, folders[0])
    training.run.train(config, *folders)

    Image.new("L", (2, 2), 5).save(tmp_path / "5.png")
    assert prepare(config, folders[0]) == manifest
    for name, message in {"12.png": "has appeared", "5.png": "has changed"}.items():
        Image.new("L", (2, 2), 99).save(tmp_path / name)
        with pytest.raises(InputError, match=f"{name} {message}"):
            prepare(config, folders[0])
        with pytest.raises(InputError, match=f"{name} {message}"):
            training.run.train(config, *folders)
    (tmp_path / "12.png").unlink()
    prepare(config, folders[0], overwrite=True)
    with pytest.raises(InputError, match="trained on other source files"):
        training.run.train(config, *folders)


def test_a_warm_start_from_a_run_that_has_trained_on_is_not_done(project):
    project.train()
    config = load_config(project.config, [f"central.warm_start={project.run}"])
    training.run.train(config, project.data, project.folder / "second")
    project.train("central.steps=6")
    with pytest.raises(InputError, match="started from other weights"):
        training.run.train(config, project.data, project.folder / "second")


def test_data_cannot_be_prepared_anew_under_a_trainer(project, monkeypatch):
    advance = CentralTrainer.advance

    def meddle(self, state, start, stop):
        if start == 2:
            write_rows(project.folder / "rows.csv", 1)
            before = contents(project.data)
            with pytest.raises(InputError, match="a trainer is reading it"):
                prepare(project.config, project.data, overwrite=True)
            assert contents(project.data) == before
            shutil.rmtree(project.data)  # No lock stops this, and a bucket has none.
            prepare(project.config, project.data)
        return advance(self, state, start, stop)

    monkeypatch.setattr(CentralTrainer, "advance", meddle)
    with pytest.raises(InputError, match="prepared anew while it was being read"):
        project.train()
    assert [row["step"] for row in RunFolder(project.run).read_metrics()] == [1, 2]
    assert [path.name for path in (project.run / "checkpoints").iterdir()] == ["0000000002"]


def test_only_the_checkpoint_that_the_result_names_is_served(project, tmp_path):
    project.train()
    last = shutil.move(project.run / "checkpoints/0000000004", tmp_path / "last")
    for command in (project.predictions, lambda: export(project.run, tmp_path / "model")):
        with pytest.raises(InputError, match=r"0000000004, which result\.json names, is missing"):
            command()
    project.train("seed=1", overwrite=True)
    shutil.copytree(last, project.run / "checkpoints/0000000004", dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"other weights than result\.json describes"):
        project.predictions()


def test_no_flipped_bit_in_a_manifest_goes_unnoticed(project):
    content = (project.data / "manifest.json").read_bytes()
    whole = Manifest.from_json(content, "")
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            assert Manifest.from_json(bytes(flipped), "") == whole, bit
        except InputError:
            continue


def test_a_run_with_a_flipped_bit_is_refused_and_can_be_replaced(project):
    project.train()
    rng = random.Random(0)
    for path in (project.run / "dataset.json", project.run / "inputs.json"):  # The last read first.
        content = bytearray(path.read_bytes())
        content[rng.choice([n for n, byte in enumerate(content) if byte in b"2468"])] ^= 1
        path.write_bytes(content)
        for command in (project.predictions, lambda: evaluate(project.run, project.data)):
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                command()
    project.train(overwrite=True)
    assert project.predictions()
