"""Parses YAML for a config: `1e-3` is a number, `no` and `007` are text, and no key stands twice.

What people often type, and YAML would read as something else, is refused with the remedy.
"""

import copy
import functools
import re
from typing import Any, ClassVar

import yaml

from pipeline.errors import InputError

_INT = r"[-+]?(?:0|[1-9][0-9]*(?:_[0-9]{3})*)"
_SCALARS = {
    "null": r"~|null|",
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
#: What people put between the items of a list when they forget its brackets or its dashes.
_BETWEEN_ITEMS = r"\s*[,;\n\uff0c]\s*"
_SPACED_NUMBERS = r"-?[\d.]+(?: +-?[\d.]+)+"
_NO_SPACE = r"[^\W\d][\w -]*:(?![/\\])\S"
#: A line's start and its comment, where that is more likely a value: `#N/A`, or `Room #5`.
_NO_COMMENT = (
    r".*\S *\0 *#(?:N/A|[A-Z/0]+[!?])(?:[,\]}]|\s*$)"
    r"|.*[^\W\d](?<!true)(?<!false)(?<!null) ?\0 ?#\d+(?:[,\]}]|\s*$)"
)
#: Remedies, by a part of what PyYAML says.
_REMEDIES = {
    "alias": "Put quotes around a value that starts with *.",
    "escape": "Put a value with backslashes in single quotes.",
    "the node content": "If it is text, put quotes around it.",
    "a block scalar": "Put quotes around a value that starts with > or |.",
    "for the tag": "Put quotes around a value that starts with !.",
    "sequence entries": "Put quotes around a dash that is a value.",
    "but found ','": "Put brackets around a list, as in [a, b].",
    "mapping values": "Check the indentation, put a space after each key's colon, and put quotes "
    "around a value that holds a colon.",
    "cannot start any token": "Remove it, or put quotes around the value.",
}


class _Float(float):
    """Remembers a number's spelling, in case its key turns out to take text."""

    spelling: str


class _Int(int):
    """Remembers the spelling of a whole number that `str` would spell differently, as `+49`."""

    spelling: str


class Unbracketed(str):
    """Marks unquoted text that may be meant as a list, in case its key turns out to take one."""

    items: list[str]

    @property
    def advice(self) -> str:
        listed = (x if re.fullmatch(r"-?\w[\w ./-]*", x) else _quoted(x) for x in self.items)
        return f"for several values, write [{', '.join(listed)}]. For one, write {_quoted(self)}"


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _fault(problem: str, mark: yaml.Mark) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _lacks_space(text: str, mark: yaml.Mark) -> yaml.MarkedYAMLError:
    key = text.partition(":")[0]
    return _fault(f"put a space after '{key}:', or quotes around a value with a colon", mark)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    _is_in_plain = False

    def _line(self) -> tuple[str, str]:
        """Returns enough of what stands on this line before and after the scanner's place."""
        before = self.buffer[self.pointer - min(self.column, 200) : self.pointer]
        return before, re.split(r"[\r\n\0]", self.prefix(200))[0]

    def check_key(self) -> bool:
        """Returns whether a key starts here. A lone `?` marks a missing value instead."""
        return bool(re.match(r"\? +[^ ,\]}#]", self._line()[1]))

    def check_plain(self) -> bool:
        return self.peek() == "?" or bool(super().check_plain())

    def peek(self, index: int = 0) -> str:
        # Within brackets PyYAML would end a value at a `?`, which YAML 1.2 does not.
        character: str = super().peek(index)
        return "x" if character == "?" and self._is_in_plain else character

    def scan_to_next_token(self) -> None:
        if "#" in self.prefix(2) and re.match(_NO_COMMENT, "\0".join(self._line())):
            problem = "YAML takes the # for a comment. Put quotes around a value that has one"
            raise _fault(problem, self.get_mark())
        super().scan_to_next_token()

    def scan_plain(self) -> yaml.ScalarToken:
        starts_line = not (self.flow_level or self._line()[0].strip())
        self._is_in_plain = True
        token: yaml.ScalarToken = super().scan_plain()
        self._is_in_plain = False
        start, end = token.start_mark, token.end_mark
        for pattern, cause in _LOOKALIKES.items():
            if re.search(pattern, token.value):
                raise _fault(
                    f"{token.value[:40]!r} has {cause}, or put quotes around the value", start
                )
        # A key may hold a colon, and so may all of a text, such as the value of a `--set`.
        is_stray = end.line > start.line or (start.line and self.peek() != ":")
        if starts_line and is_stray and re.match(_NO_SPACE, token.value):
            raise _lacks_space(token.value, start)
        return token

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        if self.prefix(4) == r'"\N"':
            raise _fault(r'"\N" is an escape for a line break', self.get_mark())
        token: yaml.ScalarToken = super().scan_flow_scalar(style)
        return token

    def scan_block_scalar(self, style: str) -> yaml.ScalarToken:
        token: yaml.ScalarToken = super().scan_block_scalar(style)
        if not token.value:
            raise _fault(f"{style} starts a block scalar, and that is empty", token.start_mark)
        return token

    def construct_text(self, node: yaml.ScalarNode) -> str:
        text: str = self.construct_scalar(node)
        if node.style:
            return text
        typed = self.buffer[node.start_mark.pointer : node.end_mark.pointer]
        is_spaced = re.fullmatch(_SPACED_NUMBERS, typed)
        items = typed.split() if is_spaced else re.split(_BETWEEN_ITEMS, typed)
        if len(items) == 1:
            return text
        listlike = Unbracketed(text)
        listlike.items = [item.strip("'\"") for item in items if item]
        return listlike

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
            raise _fault(problem, node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            if key.value in seen:
                raise _fault(f"the key '{key.value}' is given twice", key.start_mark)
            is_alone = value.end_mark.index == value.start_mark.index and node.flow_style
            if is_alone and not key.style and re.match(_NO_SPACE, key.value):
                raise _lacks_space(key.value, key.start_mark)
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
        if re.search(_BETWEEN_ITEMS, data) or re.fullmatch(_SPACED_NUMBERS, data):
            style = style or "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_unbracketed(self, data: Unbracketed) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", str(data))


_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_float)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_int)
_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(Unbracketed, _Dumper.represent_unbracketed)
_Dumper.add_representer(_Float, _Dumper.represent_float)
_Dumper.add_representer(_Int, _Dumper.represent_int)
for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(
            f"tag:yaml.org,2002:{_name}", re.compile(rf"(?:{_pattern})\Z"), None
        )


def parse(text: str, origin: str) -> Any:
    """Returns the value that `text` holds. `origin` names it in messages."""
    try:
        return copy.deepcopy(_load(text))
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


@functools.lru_cache(maxsize=4)
def _load(text: str) -> Any:
    """Remembers its last results, as a run's config is read often and a wide one takes seconds."""
    return yaml.load(text, _Loader)


def typed_items(listed: str) -> list[str]:
    """Returns each item of a list that `parse` accepts, as it was typed."""
    (node,) = yaml.compose_all(listed, _Loader)
    return [listed[item.start_mark.index : item.end_mark.index] for item in node.value]


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
