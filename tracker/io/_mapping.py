"""Which columns of a table are read and what they mean: its layout, amended by the `[input]` table."""

from dataclasses import dataclass

from tracker.config import Input, LabelField, Unit, as_tuple
from tracker.data import OPTIONAL_HIT_COLUMNS
from tracker.errors import TrackerError
from tracker.io._layers import LayerRule
from tracker.io._layouts import (
    NATIVE,
    Layout,
    is_simulated,
    label_of,
    nearest_layout,
    position_of,
    prefixes_of,
    recognise,
)
from tracker.io._table import Table, listing

Part = dict[str, str]
"""The column of each role, for one collection of hits. The roles are x, y, z, entry_x, entry_y, entry_z,
the optional columns of a hit, and label0, label1 and so on."""


@dataclass(frozen=True)
class Mapping:
    layout: Layout
    collections: tuple[str, ...]
    parts: tuple[Part, ...]
    frame: str | None
    unit: Unit
    layers: LayerRule
    true_positions: bool

    def column(self, role: str) -> str:
        """For messages."""
        name = self.parts[0][role]
        return name if len(self.parts) == 1 else "*" + name[len(self.collections[0]) :]

    def describe(self) -> str:
        source = f" from {listing(self.collections, 8)}" if self.collections else ""
        return f"{self.layout.title}{source} in {self.unit}, with layers {self.layers.describe()}"


def map_columns(table: Table, settings: Input) -> Mapping:
    recognised = recognise(table, settings)
    layout = recognised or nearest_layout(table, settings)
    prefixes = prefixes_of(layout, table, settings)
    if recognised is None and layout is not NATIVE and settings.layout is None:
        for field in label_of(layout, table, prefixes[0]):
            advice = f"If it holds {layout.title} all the same, pass --set input.layout={layout.name}"
            table.require(prefixes[0] + field.column, advice)
    layers = _layer_rule(layout, table, prefixes[0], settings)
    wanted = {
        axis: (name, f"Name the right one with --set input.{axis}=NAME")
        for axis, name in zip("xyz", position_of(layout, settings), strict=True)
    }
    if layout.entry_point and position_of(layout, settings) == layout.position:
        for axis, name in zip("xyz", layout.entry_point, strict=True):
            wanted[f"entry_{axis}"] = (name, f"Name one {table.noun} for each coordinate with input.x, .y and .z")
    for number, field in enumerate(layers.fields):
        advice = "Name the right one with --set input.layer=NAME, or do without: --set input.layer_by_position=true"
        wanted[f"label{number}"] = (field.column, advice)
    for role, *_ in OPTIONAL_HIT_COLUMNS:
        named = getattr(settings, role, None)
        if named or (named is None and table.has(*(prefix + role for prefix in prefixes))):
            wanted[role] = (named or role, f"Check input.{role}")
    parts = tuple(
        {role: table.require(prefix + name, advice) for role, (name, advice) in wanted.items()} for prefix in prefixes
    )
    frame = table.find(*layout.frames) if settings.frame is None else None
    if settings.frame:
        frame = table.require(settings.frame, "Check input.frame")
    collections = tuple(prefix[:-1] for prefix in prefixes if prefix)
    simulated = layout is not NATIVE and any(is_simulated(table, name) for name in collections)
    unit = settings.unit or layout.unit
    return Mapping(layout, collections, parts, frame, unit, layers, layout.true_positions or simulated)


def _layer_rule(layout: Layout, table: Table, prefix: str, settings: Input) -> LayerRule:
    by_position = settings.layer_by_position
    if by_position or (by_position is None and layout.by_position and not settings.names_labels):
        return LayerRule()
    fields = tuple(map(LabelField.parse, as_tuple(settings.layer))) or label_of(layout, table, prefix)
    if not fields:
        raise TrackerError(f'{table.place}: set input.layer to the bits of a layer, as in "cellID[8:12]"')
    spelled = ", ".join(map(str, fields))
    if settings.labels:
        if any(len(label) != len(fields) for label in settings.labels):
            raise TrackerError(f"{table.place}: each of input.layer_labels needs one number for each of: {spelled}")
        return LayerRule(fields, labels=settings.labels)
    if len(fields) > 1:
        raise TrackerError(
            f"{table.place}: a layer is given by {spelled}, so input.layer_labels must list those numbers for each "
            "layer of the config; or set input.layer_by_position=true"
        )
    edges = settings.layer_edges or (None if settings.layer else layout.layer_edges)
    return LayerRule(fields, first=settings.first_layer, edges=edges or ())
