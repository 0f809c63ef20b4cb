"""Makes `project.tar.xz`. Run it with the fedbeam of commit 49bba10, which wrote format 1.

The archive holds a made-up project with every kind of stored output, and in `later` what that
fedbeam got when it trained each run on. Paths in it start with PROJECT.
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np

PLACE = b"PROJECT"
MODEL = """import keras

def build(spec):
    x = keras.layers.Dense(4, activation="relu", name="hidden")(spec.vector())
    x = keras.layers.BatchNormalization(momentum=0.9, name="norm")(x)
    return keras.Model(spec.inputs, keras.layers.Dense(spec.outputs, name="output")(x))
"""
DATA = {
    "source": {"format": "csv", "files": "rows.csv"},
    "features": {"x": "numeric", "colour": "categorical", "item": {"type": "multi"}},
    "label": {"column": "y", "type": "binary"},
    "client": {"column": "user"},
}
MLP = {"name": "mlp", "hidden": [4]}
STEPS = {"steps": 4, "batch_size": 16, "xla": False, "keep_checkpoints": 1}
ROUNDS = {"rounds": 4, "clients_per_round": 3, "xla": False, "keep_checkpoints": 1}
PRIVACY = {"noise_multiplier": 0.5, "clip": 1.0, "delta": 1e-3}
AVERAGED = {"name": "adam", "learning_rate": 0.05, "moving_average": 0.9}
#: By its folder: each run's config, without the data.
RUNS = {
    "central": {"model": MLP, "central": STEPS | {"keep_best": True, "steps_per_eval": 2}},
    "federated": {"model": MLP, "federated": ROUNDS | {"algorithm": "scaffold"}},
    "private": {"model": MLP, "federated": ROUNDS | {"privacy": PRIVACY}},
    "averaged": {"model": "own.py:build", "central": STEPS | {"optimizer": AVERAGED}},
}
GRID = ["central.optimizer.learning_rate=0.1"]


def config_of(project, name, length=4, **data):
    from pipeline.config import Config, load_config

    config = Config({"data": DATA | data, **RUNS[name]}, str(project))
    key = "central.steps" if "central" in config else "federated.rounds"
    return load_config(config, [f"{key}={length}"])


def train(config, data, run):
    import federated.run
    import training.run

    return (training.run if "central" in config else federated.run).train(config, data, run)


def write(project):
    from launch.report import write_report
    from launch.sweep.run import run_sweep
    from pipeline.run import prepare
    from training.runs import served
    from training.serving import evaluate, export, predict
    from training.table_files.dump import dump_tables

    rng, lines = np.random.default_rng(0), ["x,colour,item,w,user,y"]
    for x in rng.normal(size=200).round(3):
        cells = [x, rng.choice(["red", "blue"]), "a|b" if x > 0 else "b|c", rng.integers(1, 900)]
        cells += [f"u{rng.integers(6)}", int(x + rng.normal() / 2 > 0)]
        lines.append(",".join(map(str, cells)))
    (project / "rows.csv").write_text("\n".join(lines) + "\n")
    (project / "own.py").write_text(MODEL)
    data = project / "data"
    prepare(config_of(project, "central"), data)
    prepare(config_of(project, "central", example_weight="w"), project / "weighted")
    later = {}
    for name in RUNS:
        train(config_of(project, name), data, project / name)
        predict(project / name, project / "rows.csv", project / f"{name}.csv")
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(project / name, copy, dirs_exist_ok=True)
            train(config_of(project, name, 8), data, copy)
            later[name] = {key: x.tolist() for key, x in served.of_run(copy)[1].items()}
    (project / "later.json").write_text(json.dumps(later))
    evaluate(project / "central", data)
    export(project / "central", project / "saved")
    export(project / "central", project / "lite", format="tflite")
    dump_tables(project / "central", project / "tables")
    write_report([project / "central", project / "federated"], project / "report.html", data=data)
    run_sweep(config_of(project, "central"), project / "sweep", grid=GRID)


def relocate(project, old, new):
    for path in project.rglob("*"):
        if path.suffix in (".json", ".yaml", ".html", ".log"):
            path.write_bytes(path.read_bytes().replace(old, new))


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    from pipeline.runtime.command import start_tensorflow

    start_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        relocate(Path(folder), folder.encode(), PLACE)
        with tarfile.open(Path(__file__).with_name("project.tar.xz"), "w:xz") as archive:
            archive.add(folder, ".", filter=anonymous)
