"""Follows docs/tutorial.md. Our own commands run in this process, and the rest in Bash."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from launch.cli import dispatch

TEXT = (Path(__file__).resolve().parents[2] / "docs/tutorial.md").read_text()


def run(line, capsys):
    if not line.startswith("fedbeam "):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        subprocess.check_call(["bash", "-c", line], env=os.environ | {"PATH": path})
        return
    arguments, _, target = line.removeprefix("fedbeam ").partition(" > ")
    status = dispatch(shlex.split(arguments))
    out, err = capsys.readouterr()
    assert status == 0, err
    if target:
        Path(target).write_text(out)


def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TEXT, re.DOTALL):
        if language == "yaml":
            config = Path(block.split()[1])
            assert "'dep_delay' may give the label away" in config.read_text()
            config.write_text(block)
        else:
            for line in block.replace("\\\n", "").splitlines():
                run(line, capsys)

    promised = float(re.search(r"test AUC above (0\.\d+)", TEXT)[1])
    for name in ("central", "federated", "federated-plain"):
        assert json.loads(Path(f"out/{name}/result.json").read_text())["test"]["auc"] > promised
    page = Path("out/report.html").read_text()
    for words in ("Effect of federating", "Effect of privacy", "Gain over training alone"):
        assert words in page
    assert len(Path("predictions.csv").read_text().splitlines()) == 60_001
    assert Path("model/saved_model.pb").exists()
