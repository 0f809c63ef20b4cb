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
#: What word processors and web pages put in place of YAML's own marks. YAML reads them as text.
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]"
_LOOKALIKES = {
    rf"(?:^-?|:){_ODD_SPACE}|{_ODD_SPACE}$": "a no-break or invisible space. Type a plain one",
    "^[\u2018\u201c\u201d\u201e]": "a curly quote. Type a straight one",
}
#: Remedies, by a part of what PyYAML says.
_REMEDIES = {
    "alias": "Put quotes around a value that starts with *.",
    "escape": "Put a value with backslashes in single quotes.",
    "the node content": "If it is text, put quotes around it.",
    "cannot start any token": "Remove it, or put quotes around the value.",
}


class _Float(float):
    """A number that remembers its spelling, in case its key turns out to take text."""

    spelling: str


class _Int(int):
    """The same for a whole number that `str` would spell differently, such as `+49`."""

    spelling: str


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def scan_plain(self) -> yaml.ScalarToken:
        token: yaml.ScalarToken = super().scan_plain()
        for pattern, cause in _LOOKALIKES.items():
            if re.search(pattern, token.value):
                problem = f"{token.value[:40]!r} has {cause}, or put quotes around the value"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=token.start_mark)
        return token

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        # JSON escapes an emoji as two surrogates, which PyYAML leaves apart.
        text = str(super().construct_scalar(node))
        return text.encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            # Built at once, a value fails here, and one that holds itself is refused.
            return super().construct_object(node, deep=True)
        except (ValueError, LookupError, AttributeError, TypeError):
            problem = f"this is not a valid {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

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

    def construct_int(self, node: yaml.ScalarNode) -> int:
        if str(int(node.value)) == node.value:
            return int(node.value)
        number = _Int(node.value)
        number.spelling = node.value
        return number


class _Dumper(yaml.SafeDumper):
    """Quotes text that either this loader or a stock one would read as something else."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = '"' if any(re.search(pattern, data) for pattern in _LOOKALIKES) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_float)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_int)
_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(_Float, _Dumper.represent_float)
_Dumper.add_representer(_Int, _Dumper.represent_int)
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
        remedy = next((f" {say}" for part, say in _REMEDIES.items() if part in problem), "")
        raise InputError(f"{origin}{line}: {problem}.{remedy}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from None


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
