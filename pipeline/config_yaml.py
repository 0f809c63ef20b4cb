"""YAML as a config needs it: `1e-3` is a number, `no` and `007` are text, no key stands twice."""

import re
from typing import Any, ClassVar

import yaml

from pipeline.errors import InputError

_INT = r"[-+]?(?:0|[1-9][0-9]*(?:_[0-9]{3})*)"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": _INT,
    "float": rf"(?:{_INT}(?:\.[0-9]*)?|[-+]?\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Float(float):
    """A number that remembers its spelling, in case its key turns out to take text."""

    spelling: str


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            if key.value in seen:
                problem = f"the key '{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
            key.tag = "tag:yaml.org,2002:str"  # A column may be called `2024` or `null`.
        return super().construct_mapping(node, deep)

    def construct_float(self, node: yaml.ScalarNode) -> float:
        number = _Float(node.value)
        number.spelling = node.value
        return number


class _Dumper(yaml.SafeDumper):
    """Quotes text that either this loader or a stock one would read as something else."""


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_float)
_Dumper.add_representer(_Float, _Dumper.represent_float)
for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(
            f"tag:yaml.org,2002:{_name}", re.compile(rf"(?:{_pattern})\Z"), None
        )


def parse(text: str, origin: str) -> Any:
    """The value that `text` holds. `origin` names it in messages."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem or "not valid YAML"
        if "'\\t'" in problem:
            problem = "YAML allows no tab here. Use spaces"
        elif error.context and error.context_mark:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        raise InputError(f"{origin}{line}: {problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from None


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
