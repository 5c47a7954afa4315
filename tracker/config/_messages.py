"""What is wrong with a config, said in the notation of TOML and `--set`."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from tracker.config._config import Config
from tracker.errors import TrackerError

# A known word is suggested above the first likeness. Above the second, it wins over an equal key of another table.
_ALIKE, _VERY_ALIKE = 0.5, 0.8
_TYPE_NAMES = {
    "float": "a number",
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "an array",
    "object": "a table",
}


_DECIMAL_COMMA = "write numbers with a decimal point"
# A line that TOML rejects most likely has the first of these slips that it shows.
_SLIPS = {
    r"\r": "save the file with LF or CRLF at the ends of its lines",
    r"[\u2018\u2019\u201c-\u201e]": "write straight quotes",
    r"[\u2010-\u2015\u2212]": "write a plain hyphen for the minus sign",
    r"[^\S \t]|[\u200b\ufeff]": "it holds a blank that is not a plain space",
    r'"[^"]*\\': "write a path with / or in single quotes, since a backslash starts an escape",
    r"=\s*[-+]?\d+,\d": _DECIMAL_COMMA,
    r"[=\[,]\s*[-+]?(\.\d|\d+\.(?!\d))": "write a digit on each side of a decimal point",
    r"=\s*[-+]?[\d.]+\s*(?![eE][-+\d])[a-zA-Z%]": "write numbers without units; they are in cm, GeV, T and rad",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"=\s*(?!true|false)[a-zA-Z/~]": "write text in quotes",
}


def suggestion(word: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(word.lower(), list(known), 1, _ALIKE)
    return f" (did you mean {near[0]}?)" if near else ""


@cache
def _schema() -> inspect.Type:
    return inspect.type_info(Config)


def check_keys(table: Any, name: str) -> None:
    """Refuses unknown keys, words that a key does not take, and numbers that are not finite."""
    if (problem := next(_problems(table, _schema(), ()), None)) is not None:
        raise TrackerError(f"{name}: {problem}")


def _problems(value: Any, kind: inspect.Type, path: tuple[str, ...]) -> Iterator[str]:
    key = ".".join(path)
    if isinstance(kind, inspect.UnionType):
        for option in kind.types:
            yield from _problems(value, option, path)
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{key} is {value}, but must be a finite number"
    elif isinstance(kind, inspect.LiteralType) and value is not None and value not in kind.values:
        words = list(map(str, kind.values))
        yield f"{key} is {value!r}{suggestion(str(value), words)}, but must be one of {', '.join(words)}"
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in kind.fields}
        for name, item in value.items():
            if name in fields:
                yield from _problems(item, fields[name], (*path, name))
            else:
                yield _unknown(path, name, item, list(fields))
    elif isinstance(kind, inspect.VarTupleType | inspect.TupleType) and isinstance(value, list):
        element = kind.item_type if isinstance(kind, inspect.VarTupleType) else kind.item_types[0]
        for number, item in enumerate(value):
            yield from _problems(item, element, (*path, str(number)))


def _unknown(path: tuple[str, ...], name: str, value: Any, known: list[str]) -> str:
    prefix = "".join(f"{step}." for step in path)
    if name == "extends":
        return f"unknown key {prefix}extends: it belongs at the top of a file, before any table"
    # `--set feild.bz=1` has made a table of one key, and the user knows it by its whole name.
    rest = f".{next(iter(value))}" if isinstance(value, dict) and len(value) == 1 else ""
    near = [prefix + key + rest for key in difflib.get_close_matches(name.lower(), known, 1, _ALIKE)]
    elsewhere = [key for key in _all_keys(_schema(), "") if key.rpartition(".")[2] == name.lower()]
    if elsewhere and not difflib.get_close_matches(name.lower(), known, 1, _VERY_ALIKE):
        near = elsewhere
    guess = f" (did you mean {' or '.join(near)}?)" if near else ""
    return f"unknown key {prefix}{name}{rest}{guess}; {prefix[:-1] or 'the top level'} has {', '.join(known)}"


def _all_keys(kind: inspect.Type, key: str) -> Iterator[str]:
    if isinstance(kind, inspect.VarTupleType):
        yield from _all_keys(kind.item_type, f"{key}*.")
    elif isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield key + field.name
            yield from _all_keys(field.type, f"{key}{field.name}.")


def explain(error: msgspec.ValidationError, table: Any) -> str:
    """Rewords a message of msgspec, such as "Expected `float` > 0.0 - at `$.passes[0].pt_min`"."""
    message, _, place = str(error).partition(" - at `$")
    steps = re.findall(r"\w+", place)
    key = ".".join(steps)
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        advice = "" if steps else '; to change only some settings of a preset, start the file with extends = "its2"'
        return f"{'.'.join([*steps, missing[1]])} is missing{advice}"
    if not (expected := re.fullmatch(r"Expected `([^`]+)`(.*?)(, got .*)?", message)):
        return f"{key}: {message}" if key else message
    value = table
    for step in steps:
        value = value[int(step) if isinstance(value, list) else step]
    wanted = " or ".join(_TYPE_NAMES.get(name, name) for name in expected[1].split(" | ") if name != "null")
    advice = f"; {_DECIMAL_COMMA}" if isinstance(value, str) and re.fullmatch(r"[-+]?\d+,\d+", value) else ""
    return f"{key or 'the config'} is {_shown(value)}, but must be {wanted}{expected[2]}{advice}"


def explain_syntax(error: Exception, text: str) -> str:
    """Adds the faulty line to a message of tomllib, which has only its number, and the likely cause."""
    place = re.search(r"\(at (?:line (\d+), column \d+|end of document)\)$", str(error))
    if not place:
        return str(error)
    line = (text.split("\n")[int(place[1]) - 1] if place[1] else text.rstrip().rpartition("\n")[2]).strip(" \t\r")
    slip = next(
        (advice for pattern, advice in _SLIPS.items() if re.search(pattern, re.sub(r"#[^\r]*", "", line))), None
    )
    return f"{error}: {line[:120]!r}" + (f"; {slip}" if slip else "")


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "a table"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return f"an array of {len(value)}" if isinstance(value, list) and len(text) > 60 else text[:60]
