import json

import pytest

from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.sections.data_config import DataConfig, data_config

BASE = {"source": {"format": "csv", "files": "absent.csv"}, "features": {"x": "numeric"}}

USERS = {"client": {"column": "u"}}
SIDE = {"source": {"format": "csv", "files": "side.csv"}, "column": "k"}
LABEL_HISTORY = {"label": {"column": "y"}, "history": {"h": {"column": "y", "time": "t"}}, **USERS}


def checked(**keys):
    return data_config(load_config({"seed": 7, "data": BASE | keys}))


@pytest.mark.parametrize(
    "client", [None, {"column": "u"}, {"file": True}, {"partition": "shards", "count": 3}]
)
def test_a_dump_spells_out_defaults_and_validates_again(client):
    config = checked(
        features={"x": "categorical"},
        label={"column": "y", "type": "binary", "positive": 1},
        filters=[{"name": "f", "column": "x", "keep": 2}],
        client=client,
    )
    dump = json.loads(json.dumps(config.model_dump(mode="json")))

    assert DataConfig.model_validate(dump) == config
    assert dump["features"]["x"].items() >= {"type": "categorical", "max_size": None}.items()
    assert dump["split"].items() >= {"validation": 0.1, "test": 0.1, "by": None}.items()
    assert dump["seed"] == 7


def test_a_dump_of_the_keys_for_logs_validates_again():
    config = checked(
        join={"side": SIDE},
        transform={"name": "own.py:f", "columns": ["a", "b"], "limit": 3},
        history={"h": "item"},
        client={"column": "u", "max_examples": 5},
        exclude_clients="ids.txt",
        split={"by": "time", "column": "t"},
    )
    assert DataConfig.model_validate(json.loads(config.model_dump_json())) == config


@pytest.mark.parametrize(
    "split", [{"by": "client"}, {"by": "time", "column": "t"}, {"validation": 0, "test": 0}]
)
def test_a_history_may_hold_labels_where_none_can_leak(split):
    assert checked(split=split, **LABEL_HISTORY).history_time().name == "t"


def test_paths_start_at_the_config_file(tmp_path):
    source = {"format": "idx", "files": {"train": "a/*.gz"}}
    (tmp_path / "c.yaml").write_text(json.dumps({"data": BASE | {"source": source}}))
    config = data_config(load_config(tmp_path / "c.yaml"))
    assert config.source.files == {"train": [f"{tmp_path}/a/*.gz"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lable": {}}, "data.lable: unknown key. Did you mean 'label'?"),
        ({"source": {"format": "cvs"}}, "data.source.format: unknown format 'cvs'"),
        ({"source": {"format": "idx", "files": {"val": "a"}}}, "files.val: unknown split"),
        ({"source": {"format": "idx", "files": {"test": "a"}}}, "files.train: this key is req"),
        ({"features": {}}, "data.features: give from 1"),
        ({"features": {"x": "numerc"}}, "Did you mean 'numeric'?"),
        ({"features": {"x": {"type": "numeric", "max_size": 1}}}, "x.max_size: unknown key"),
        ({"label": {"column": "x"}}, "data.features.x: the label cannot be a feature"),
        ({"label": {"column": "y", "above": 1}}, "data.label.above: this key needs type: binary"),
        ({"label": {"column": "y", "type": "number", "map": {"a": 1}}}, "data.label.map"),
        ({"client": {"colum": "u"}}, "Did you mean 'column'?"),
        ({"client": {"column": "u", "file": True}}, "data.client: give one of"),
        ({"client": {"partition": "shards", "count": 2}}, "needs a data.label"),
        ({"client": {"file": True}, "features": {"client_id": "categorical"}}, "client column"),
        ({"split": {"by": "client"}}, "data.split.by"),
        ({"split": {"test": 0.9}}, "nothing for train"),
        ({"filters": [{"name": "f", "column": "x"}]}, "data.filters.0: it drops nothing"),
        ({"filters": [{"name": "f", "column": "x", "min": 2, "max": 1}]}, "data.filters.0.min"),
        ({"filters": [{"name": "f", "column": "x", "min": 2}] * 2}, "data.filters.1.name"),
        ({"filters": [{"name": "a/b", "column": "x", "min": 2}]}, "data.filters.0.name"),
        ({"split": {"by": "time"}}, "data.split.column: a split by time needs"),
        ({"split": {"column": "t"}}, "data.split.column: this key needs by: time"),
        ({"client": {"file": True, "min_examples": 3, "max_examples": 2}}, "client.min_examples"),
        ({"exclude_clients": "ids.txt"}, "data.exclude_clients: leaving clients out needs"),
        ({"join": {"s": SIDE | {"on": "k"}}}, "data.join.s.on: unknown key. Did you mean 'column'"),
        ({"join": {"s": SIDE | {"key": ["a", "b"]}}}, "data.join.s.key"),
        ({"join": [SIDE]}, "data.join: give each side table a name"),
        ({"transform": "clean.py"}, "as in clean.py:clean"),
        ({"history": {"h": "item"}}, "data.history: a history needs data.client"),
        ({"history": {"h": "item"}, **USERS}, "data.history.h.time"),
        ({"history": {"column": "item", "length": 3}, **USERS}, "give each history a name"),
        ({"history": {"x": {"column": "x", "time": "t"}}, **USERS}, "already hold a 'x'"),
        (LABEL_HISTORY | {"label": {"column": "Y"}}, "would show held-out labels"),
        (LABEL_HISTORY, "would show held-out labels"),
        (LABEL_HISTORY | {"split": {"by": "time", "column": "other"}}, "held-out labels"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(InputError) as error:
        checked(**keys)
    assert message in str(error.value)
