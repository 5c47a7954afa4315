"""A config as commented TOML."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import tomlkit

from tracker.config import Config, Pass, Vertexing

# Reminders, for a file that is read far from docs/configuration.md.
_REMARKS = {
    "field.bz": "T, along z at the centre; either sign",
    "beam.x": "cm, the centre of the luminous region",
    "beam.sigma_xy": "cm, its size",
    "material.tubes": "passive cylinders, such as the beam pipe: cm, x/X0",
    "material.energy_loss": "GeV per radiation length, for a fast particle",
    "material.gas_length": "cm, the radiation length of the gas between the layers",
    "vertexing.layers": "triplets on these layers seed the vertices; with none, tracks point to the beam line",
    "vertexing.pt_min": "GeV",
    "vertexing.window": "cm, the half width of a peak in z",
    "vertexing.significance": "the least log likelihood ratio of a peak over its background",
    "passes.pt_min": "GeV",
    "passes.min_score": 'the least log likelihood ratio of "one particle" to "unrelated hits"',
    "passes.max_chi2": "the largest chi2 / (ndf + 2)",
    "passes.mass": "GeV; windows hold the scattering of a particle this heavy",
    "passes.n_sigma": "the width of the windows",
    "passes.occupancy": "pt_min rises until (hits per rad^2) x (scattering angle)^2 is below this",
    "passes.skip": "layers that a tracklet may jump",
    "passes.start_depth": "layers that must lie inside the outermost tracklet of a road",
    "passes.gap_hits": "hits that a chain needs before it may cross a long gap to the inner layers",
    "passes.shortfall": "a road may be this much shorter than the longest chain through its start",
    "passes.slack": "rad, by which a track may miss its target",
    "passes.seed": "the layers of a track, counted from the beam, from which it is followed; [] to pair all",
    "passes.seed_score": "the least score of a seed",
    "passes.target": "what tracklets point to",
}
_TABLES_IF_SET = ("input", "limits", "score", "overlaps", "readout")
_KEYS_IF_SET: dict[type, str] = {Vertexing: "eta_max", Pass: "gap_ratio"}
_LAYERS = """\
# Numbered from 0. r and z are the ranges of the hits. resolution is along r-phi, then along z on a cylinder or r
# on a disc. material is x/X0 of one sensor plane. inefficiency is the chance that a crossing leaves no hit."""


def render(config: Config, header: Iterable[str], hit_counts: Sequence[int]) -> str:
    """`header` becomes comments. What `init` neither measures nor derives is left out while it has its default."""
    lines = [line for text in header for line in _comment(text)]
    lines += ["", _LAYERS, "layers = ["]
    for number, layer in enumerate(config.layers):
        hits = f", {hit_counts[number]} hits" if len(hit_counts) == len(config.layers) else ""
        lines.append(f"  {_value(_given(layer))},  # {number}{hits}")
    lines.append("]")
    for name, table in msgspec.structs.asdict(config).items():
        if name not in ("layers", "passes"):
            keys = _given(table) if name in _TABLES_IF_SET else _shown(table)
            lines += ["", f"[{name}]", *_keys(keys, name)] if keys else []
    lines += ["", "# Passes run in order, each on the hits that are still unused: the cleanest tracks go first."]
    for number, settings in enumerate(config.passes):
        lines += ["[[passes]]", *_keys(_shown(settings), "" if number else "passes"), ""]
    return "\n".join(lines)


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    indent = "#   " if text.startswith("- ") else "# "
    return textwrap.wrap(printable, 118, initial_indent="# ", subsequent_indent=indent, break_long_words=False) or ["#"]


def _given(table: msgspec.Struct) -> dict[str, Any]:
    values = msgspec.to_builtins(table)
    return {key.name: values[key.name] for key in msgspec.structs.fields(table) if values[key.name] != key.default}


def _shown(table: msgspec.Struct) -> dict[str, Any]:
    given = _given(table)
    hidden = _KEYS_IF_SET.get(type(table))
    return {key: value for key, value in msgspec.to_builtins(table).items() if key != hidden or key in given}


def _keys(table: dict[str, Any], name: str) -> list[str]:
    lines = {key: f"{key} = {_value(value)}" for key, value in table.items() if value is not None}
    return [
        f"{line:<22}  # {remark}" if (remark := _REMARKS.get(f"{name}.{key}")) else line for key, line in lines.items()
    ]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return str(tomlkit.item(value).as_string())
