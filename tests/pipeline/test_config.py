"""The config loader, `--set`, the messages of schemas, and plug-ins."""

import json
import os
import random
import subprocess
import sys
import unicodedata

import pyarrow as pa
import pytest
import yaml

from pipeline import config_yaml, schema
from pipeline.config import differences, load_config
from pipeline.errors import InputError
from pipeline.plugins.registry import Choice, Registry
from pipeline.sections.data_config import DataConfig
from pipeline.sections.filters import Filter
from pipeline.sections.labels import Label
from pipeline.sources.base import Column


class Sample(schema.Section):
    rate: schema.Positive = 1.0
    rounds: schema.Count = 1
    values: schema.OneOrMore[schema.Text] | None = None
    path: schema.Path | None = None
    optimizer: Choice | None = None
    edges: list[float] | None = None
    stopping: schema.Switch[Choice] = None


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, *overrides):
        path = tmp_path / "config.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, overrides)

    return write_and_load


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-.5", -0.5),
        ("10_000", 10_000),
        ("true", True),
        ("~", None),
        ("no", "no"),
        ("007", "007"),
        ("12:30", "12:30"),
        ("[NA, ?, NULL, what?, a-?.csv, ? ]", ["NA", "?", "NULL", "what?", "a-?.csv", "?"]),
        ("a: ?\nb:\n- ?\n? c\n: d", {"a": "?", "b": ["?"], "c": "d"}),
        (
            "a: C# #note\nb: 64 #128\n#5\nc:\n  own.py:build",
            {"a": "C#", "b": 64, "c": "own.py:build"},
        ),
        ("mnist:3.0.1", "mnist:3.0.1"),
        ("'a, b'", "a, b"),
        ("2024-01-02", "2024-01-02"),
        ("{2024: a, null: b}", {"2024": "a", "null": "b"}),
        ("[&a {x: 1, y: 2}, {<<: *a, y: 3}]", [{"x": 1, "y": 2}, {"x": 1, "y": 3}]),
        ("'\u201cquoted\u201d\u00a0'", "\u201cquoted\u201d\u00a0"),
        ("10\u00a0km", "10\u00a0km"),
        (json.dumps("🚲"), "🚲"),
    ],
)
def test_what_yaml_means_and_that_it_survives_a_dump(text, value):
    parsed = config_yaml.parse(text, "config")
    assert parsed == value
    dumped = config_yaml.dump(parsed)
    assert config_yaml.parse(dumped, "config") == yaml.safe_load(dumped) == value


def test_a_number_keeps_its_spelling_where_text_is_wanted(load):
    config = load("central: {values: [1.50, +49, 2024_001, 1e3, 7], rounds: 1_000}")
    section = config.section("central", Sample)
    assert section.values == ["1.50", "+49", "2024_001", "1e3", "7"]
    assert section.rounds == 1000


def test_a_value_matches_cells_however_yaml_or_an_editor_stored_it():
    cells = pa.array(["Köln", unicodedata.normalize("NFD", "Köln"), "Koln", "true", "TRUE"])
    for city in cells.to_pylist()[:2]:
        passes = Filter(name="f", column="c", keep=[city, "True"]).passes(
            {Column("c", "text"): cells}
        )
        assert passes.tolist() == [True, True, False, True, True]
        mapped = Label(column="city", map={city: "Cologne"}).store(cells)
        assert mapped.to_pylist()[:3] == ["Cologne", "Cologne", "Koln"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(load, encoding):
    config = load("seed: 3\r\ncentral:\r\n  values: größe\r\n".encode(encoding))
    assert (config.seed, config.section("central", Sample).values) == (3, ["größe"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the config is empty"),
        ("a,b\n1,2\n", "is not a mapping"),
        pytest.param("#" * (2**20 + 1), "1 MiB at most", id="huge"),
        (b"seed: 1\n# \xe9\n", "line 2: not UTF-8"),
        ("centrl: {}", "centrl: unknown key. Did you mean 'central'"),
        ("data:\n  a: 1\n  a: 2", "line 3: the key 'a' is given twice"),
        ("data:\n\ta: 1", "line 2: YAML allows no tab"),
        ("data: [1,\nseed: 2", "from line 1"),
        ("seed:\u00a01\ndata: {}", "line 1: .* no-break"),
        ("data:\n\u00a0\u00a0a: 1", "line 2: .* no-break"),
        ("data:\n  missing: NA\u200b", "line 2: .* invisible"),
        ("data: [\u201cNA\u201d]", "curly quote"),
        ("data: [*.csv]", r"quotes around a value that starts with \*"),
        ('data: "C:\\Users"', "backslashes in single quotes"),
        ('data: ["\\N"]', "backslashes in single quotes"),
        ("data:\n  a:numeric\n  b:numeric", "line 2: put a space after 'a:'"),
        ("data: {}\nseed:1", "line 2: put a space after 'seed:'"),
        ("data: {a:1}", "put a space after 'a:'"),
        ("data: #N/A", "takes the # for a comment"),
        ("data: [NA, #DIV/0!]", "takes the # for a comment"),
        ("data: Room #5", "takes the # for a comment"),
        ("data: >50K", "quotes around a value that starts with >"),
        ("data: >5", "quotes around a value that starts with >"),
        ("data: -", "quotes around a dash"),
        ('data: "NA", "?"', "Put brackets around a list"),
        ("```yaml\nseed: 1\n```", "line 1: .* Remove it"),
        ("seed: 1\ndata: !!bool x", "line 2: this is not a valid bool"),
        ("data: !!map [1]", "not a valid map"),
        ("data: !!timestamp x", "not a valid timestamp"),
        ('data: "\\ud800"', "not a valid str"),
        ('data: "\\UFFFFFFFF"', "not valid YAML"),
        ("data: &a [*a]", "recursive"),
        ("data: !!python/name:os.getcwd", "could not determine a constructor"),
    ],
)
def test_a_faulty_file_is_named_with_the_cause(load, text, message):
    with pytest.raises(InputError, match=f"config.yaml.*{message}"):
        load(text)


def test_a_missing_file_or_section(load, tmp_path):
    with pytest.raises(InputError, match=r"none\.yaml: cannot read the config"):
        load_config(tmp_path / "none.yaml")
    with pytest.raises(InputError, match="needs a `central` section"):
        load("seed: 1").section("central", Sample)
    assert load("central:").section("central", Sample) == Sample()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{ronuds: 2}", "central.ronuds: unknown key. Did you mean 'rounds'?"),
        ("{zzz: 2}", "central.zzz: unknown key. Choose from: rate, rounds,"),
        ("{rounds: 0}", "central.rounds: expected greater than or equal to 1, got 0."),
        ("{rounds: 2.5}", "central.rounds: expected a valid integer"),
        ("{rounds: true}", "central.rounds: expected a number, got true."),
        ("{rate: nan}", "central.rate: expected a finite number"),
        ("{rate: }", "central.rate: expected a valid number, got nothing."),
        ("{values: [NA, null]}", "central.values.1: expected text, got nothing. For the word null"),
        ("\n  edges: 1, 2", "central.edges: for several values, write [1, 2]."),
        ('{path: "a\\train.csv"}', "central.path: 'a\\train.csv' does not exist. Put a path with"),
        ("{path: ''}", "central.path: the path is empty."),
        ("{optimizer: {rate: 1}}", "central.optimizer.name: this key is required."),
        ("[1]", "central: expected a mapping of keys to values, got [1]."),
    ],
)
def test_a_faulty_key_is_named(load, section, message):
    with pytest.raises(InputError) as raised:
        load(f"central: {section}").section("central", Sample)
    assert f"config.yaml: {message}" in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "items"),
    [
        ("-9, -99", ["-9", "-99"]),
        ("-9 -99", ["-9", "-99"]),
        ('NA,"?"', ["NA", "?"]),
        ("New York; it's #", ["New York", "it's"]),
        ("\n    test\n    internal", ["test", "internal"]),
    ],
)
def test_a_list_without_brackets_is_refused_with_what_to_type(load, typed, items):
    for config in (load(f"central:\n  values: {typed}"), load("{}", f"central.values={typed}")):
        with pytest.raises(InputError, match=r"central\.values: for several values") as raised:
            config.section("central", Sample)
        several, one = str(raised.value).removesuffix(".").split(", write ")[1:]
        several = several.removesuffix(". For one")
        assert load(f"central:\n  values: {several}").section("central", Sample).values == items
        assert len(load(f"central:\n  values: {one}").section("central", Sample).values) == 1


@pytest.mark.parametrize(
    "key",
    ["source.missing", "source.files", "source.columns", "filters.0.drop", "transform.columns"],
)
def test_each_list_of_the_data_section_needs_its_brackets(key):
    data = {
        "source": {"format": "csv", "files": "a.csv"},
        "features": {"x": "numeric"},
        "filters": [{"name": "real", "column": "kind", "drop": "test"}],
        "transform": "own.py:clean",
    }
    with pytest.raises(InputError, match=rf"data\.{key}: for several values, write \[a, b\]"):
        load_config({"data": data}, [f"data.{key}=a, b"]).section("data", DataConfig)


def test_a_list_without_brackets_within_braces(load):
    with pytest.raises(InputError, match=r"central\.-99: unknown key.* put brackets around"):
        load("central: {values: -9, -99}").section("central", Sample)


@pytest.mark.parametrize("typed", ['"Smith, John"', "['Smith, John']", "\n  - Smith, John"])
def test_one_value_may_hold_a_comma(load, typed):
    config = load(f"central:\n  values: {typed}\n  path: a, b.csv")
    for each in (config, load(config_yaml.dump(config.values))):
        section = each.section("central", Sample)
        assert section.values == ["Smith, John"] and section.path.endswith("/a, b.csv")


def test_whatever_a_run_has_stored_reads_back():
    rng = random.Random(0)
    parts = [*"?#:,;-> \n\\'\x85", "a", "5", "N/A", "NULL", "long words " * 12]
    for _ in range(500):
        key, item = ("".join(rng.choices(parts, k=rng.randrange(5))) for _ in range(2))
        stored = {"data": {key: item, "list": [item, {key: [key]}]}}
        for text in (config_yaml.dump(stored), yaml.safe_dump(stored, allow_unicode=True)):
            assert config_yaml.parse(text, "config") == yaml.safe_load(text)


@pytest.mark.parametrize("word", ["no", "Off", "false"])
def test_a_section_is_switched_off_in_any_words(load, word):
    assert load(f"central: {{stopping: {word}}}").section("central", Sample).stopping is None


def test_paths_start_at_the_config_file(load, tmp_path):
    def path(text):
        return load(f"central: {{path: {text}}}").section("central", Sample).path

    assert path("../a.csv") == str(tmp_path.parent / "a.csv")
    assert path("/data/a.csv") == "/data/a.csv"
    assert path("gs://bucket/a.csv") == "gs://bucket/a.csv"
    choice = load("model: own.py:build").section("model", Choice)
    assert choice.name == f"{tmp_path}/own.py:build"


def test_set_reaches_into_lists_short_forms_and_new_sections(load):
    config = load(
        "model: mlp\ndata: {features: {job: categorical}, filters: [{min: 1}]}",
        "model.hidden=[8, 4]",
        "data.features.job.max_size=5",
        "data.filters.0.min=1e-3",
        "central.values=a=b",
        "seed=1",
        "seed=2",
    )
    assert config.values == {
        "model": {"name": "mlp", "hidden": [8, 4]},
        "data": {
            "features": {"job": {"type": "categorical", "max_size": 5}},
            "filters": [{"min": 0.001}],
        },
        "central": {"values": "a=b"},
        "seed": 2,
    }


def test_set_finds_a_key_that_has_dots(load):
    config = load(
        "data: {features: {msg.body.en: text, a.b: text}}",
        "data.features.msg.body.en.max_length=5",
        "data.features.a.b=multi",
    )
    features = {"msg.body.en": {"type": "text", "max_length": 5}, "a.b": "multi"}
    assert config.values == {"data": {"features": features}}


def test_set_changes_neither_an_anchors_other_uses_nor_the_callers_mapping(load):
    config = load("central: &both {rate: 1}\nfederated: *both", "central.rate=2")
    assert config.values == {"central": {"rate": 2}, "federated": {"rate": 1}}
    mine = {"central": {"rate": 1}}
    load_config(mine, ["central.rate=2"])
    assert mine == {"central": {"rate": 1}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed", "write it as KEY=VALUE"),
        ("data..a=1", "write it as KEY=VALUE"),
        ("data.filters.1.min=2", "data.filters is a list of 1 items"),
        ("sede=1", "Did you mean 'seed'"),
        ("data.delimiter=,", "put quotes around it"),
        ("data.delimiter=#", "Put quotes around it"),
        ("data.delimiter=|", "Put quotes around it"),
    ],
)
def test_a_faulty_set(override, message):
    with pytest.raises(InputError, match=message):
        load_config({"data": {"filters": [{}]}}, [override])


def test_differences_are_dotted_keys():
    old, new = {"a": {"b": 1, "c": 2}, "d": [1]}, {"a": {"b": 1, "e": 3}, "d": [1]}
    assert differences(old, new, "data") == {"data.a.c": (2, None), "data.a.e": (None, 3)}


def test_results_print_in_a_locale_that_cannot_spell_them():
    code = "from pipeline.runtime.command import launch; launch(lambda _: print('K\\xf6ln'))"
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=True)
    assert done.stdout == b"K\\xf6ln\n"


OWN = "def build(x, *, scale: float = 2.0, shift: int):\n    return scale * x + shift\n"


@pytest.fixture
def bind(tmp_path, monkeypatch):
    """Binds a choice among one built-in plug-in and a user's file with the given source."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    registry = Registry("model", {"indent": "textwrap:indent"}, user_files=True)

    def call(choice, source=OWN):
        (tmp_path / "models.py").write_text(source)
        return registry.bind(schema.validate(Choice, choice, "", folder=str(tmp_path)), "model")

    return call


def test_a_plugin_gets_its_checked_options_and_defaults(bind, tmp_path):
    assert bind("indent")("a", "> ") == "> a"
    plugin = bind({"name": "models.py:build", "shift": 1})
    assert plugin(10) == 21
    assert plugin.as_config() == {"name": f"{tmp_path}/models.py:build", "scale": 2.0, "shift": 1}


@pytest.mark.parametrize(
    ("choice", "source", "message"),
    [
        ("indnet", OWN, "unknown model 'indnet'. Did you mean 'indent'. For your own"),
        ("none.py:build", OWN, "cannot read .*none.py"),
        ("models.py:biuld", OWN, "defines no function 'biuld'. Did you mean 'build'"),
        ("models.py:build", OWN, "model.shift: this key is required"),
        ({"name": "models.py:build", "shfit": 1}, OWN, "model.shfit: .* Did you mean 'shift'"),
        ({"name": "models.py:build", "shift": "x"}, OWN, "model.shift: expected a valid integer"),
        ("models.py:build", "\ndef build(:\n", "models.py, line 2: SyntaxError"),
        ("models.py:build", "\n\nimport no_such\n", "models.py, line 3: ModuleNotFoundError"),
    ],
)
def test_a_faulty_plugin(bind, choice, source, message):
    with pytest.raises(InputError, match=message):
        bind(choice, source)


def test_annotations_may_name_what_only_a_type_checker_imports(bind):
    source = "from __future__ import annotations\n" + OWN.replace("(x,", "(x: keras.Model,")
    assert bind({"name": "models.py:build", "shift": 1}, source)(10) == 21
    with pytest.raises(InputError, match="shift: expected a valid integer"):
        bind({"name": "models.py:build", "shift": "x"}, source)


@pytest.mark.parametrize("typed", ["[-9 -99]", "[-9; -99]", "-9|-99"])
def test_markers_need_commas_between_them(load, typed):
    config = load(
        f"data: {{source: {{format: csv, files: a, missing: {typed}}}, features: {{x: text}}}}"
    )
    with pytest.raises(InputError, match=r"missing: for several values, write \[-9, -99\]"):
        config.section("data", DataConfig)
