"""Reads the structs of the kernel headers as NumPy dtypes, so that the header is the one declaration of each."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tracker.errors import TrackerError

KERNEL_SOURCES = Path(__file__).parents[1] / "kernels"
LARGEST_BUNDLE = 16

# A struct that is a template over its one type T is stored with floats.
_SCALARS = {"u8": "B", "short": "h", "int": "i", "u32": "I", "i64": "q", "u64": "Q", "float": "f", "T": "f"}
_STRUCT = re.compile(r"\nstruct (QUADS |alignas\(16\) )?(\w+) \{\n((?:(?!\};).*\n)*)")
# This matches a line of a struct that declares data, and no function, constant, type or end of an inner block.
_MEMBER = re.compile(r"^  (?!static|typedef |using |enum |[ }/])([^(\n/=;]*(?:=[^;\n]*)?;)", re.MULTILINE)
_FIELD = re.compile(r"(const )?(\w+)(?:<(\w+(?:<float>)?)>)?(\**) (\w+)(?:\[(\d+)\])?(?: = [^,]*|\{[^,]*\})?;")


@dataclass(frozen=True)
class StructMember:
    """One data member of a C++ struct."""

    name: str
    type: str
    """This is the C++ type of the value, or of what it points to."""
    argument: str
    """This is the template argument of that type, if it has one."""
    offset: int
    is_pointer: bool
    is_const: bool
    is_merged: bool
    packer: struct.Struct | None
    """It packs a scalar or an array of them, and is None for a pointer or a struct."""


@dataclass(frozen=True)
class Layout:
    dtype: np.dtype[Any]
    fields: tuple[StructMember, ...]
    alignment: int


@cache
def sources() -> dict[str, str]:
    """Return the text of each header, by the name under which it is included."""
    paths = sorted(KERNEL_SOURCES.rglob("*.h"))
    return {path.relative_to(KERNEL_SOURCES).as_posix(): path.read_text("utf-8") for path in paths}


@cache
def kernel_shapes() -> dict[str, str]:
    """Return "MAP" or "EXPAND" for the name of each kernel."""
    stages = "".join(text for name, text in sources().items() if name.startswith("stages/"))
    return {name: shape for shape, name in re.findall(r"\b(MAP|EXPAND)\((\w+)\)", stages)}


@cache
def has_trait(kernel: str, trait: str) -> bool:
    """Tell whether a kernel declares one of the traits that kernels/core/shapes.h lists."""
    return f"static constexpr bool {trait} = true;" in _structs()[kernel][1]


def bundle_size(kernel: str) -> int:
    """Return how many steps one CUDA launch can take, as `Bundle` in kernels/cuda_entries.h has it."""
    return min(4096 // dtype_of(kernel).itemsize, LARGEST_BUNDLE)


@cache
def _structs() -> dict[str, tuple[bool, str]]:
    """Return, by the name of each struct, whether it is aligned to 16 bytes, and the text of its body."""
    found = _STRUCT.findall("\n" + "\n".join(sources().values()))
    return {name: (bool(wide), body) for wide, name, body in found}


def dtype_of(name: str) -> np.dtype[Any]:
    return np.dtype(_SCALARS[name]) if name in _SCALARS else layout_of(name).dtype


@cache
def layout_of(name: str) -> Layout:
    is_wide, body = _structs()[name]
    fields, formats, end, alignment = [], [], 0, 16 if is_wide else 1
    for line in _MEMBER.findall(body):
        match = _FIELD.fullmatch(line)
        if not match or not (match[4] or match[2] in _SCALARS or match[2] in _structs()):
            raise TrackerError(
                f"the kernels' struct {name}: Python cannot read `{line}`. Give each field a line of its own, and make "
                f"it a pointer, a struct of the headers, or one of {', '.join(_SCALARS)}"
            )
        const, kind, argument, stars, field, length = match.groups("")
        is_merged = kind == "Merged"
        kind, argument = (argument, "") if is_merged else (kind, argument)
        dtype = np.dtype(np.uint64) if stars else dtype_of(kind)
        is_scalar = not stars and kind in _SCALARS
        step = dtype.itemsize if stars or is_scalar else layout_of(kind).alignment
        offset, alignment = -(-end // step) * step, max(alignment, step)
        packer = struct.Struct(f"={length}{_SCALARS[kind]}") if is_scalar else None
        fields.append(StructMember(field, kind, argument, offset, bool(stars), bool(const), is_merged, packer))
        formats.append(np.dtype((dtype, (int(length),))) if length else dtype)
        end = offset + formats[-1].itemsize
    names, offsets = [field.name for field in fields], [field.offset for field in fields]
    size = -(-end // alignment) * alignment
    return Layout(
        np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size}), tuple(fields), alignment
    )


@cache
def field_of(name: str, path: str) -> tuple[str, int]:
    """Return the type and the offset in bytes of a field such as "shape.k", or of the struct itself for ""."""
    offset = 0
    for part in filter(None, path.split(".")):
        (field,) = (field for field in layout_of(name).fields if field.name == part)
        name, offset = field.type, offset + field.offset
    return name, offset


def record(name: str, /, **values: Any) -> np.void:
    """Make one struct from the values of all its fields."""
    layout = layout_of(name)
    rows = np.zeros(1, layout.dtype)
    rows[0] = tuple(values[field.name] for field in layout.fields)
    row: np.void = rows[0]
    return row


@cache
def packer_of(name: str, order: str) -> Callable[..., bytes]:
    """Return a function that packs a struct from its members' values, with those of inner structs in their place.

    `order` names the members as the caller gives them, so that moving one in the header cannot go unnoticed.
    """

    def members(struct_name: str, base: int) -> Iterator[tuple[str, int, str]]:
        for field in layout_of(struct_name).fields:
            if field.is_pointer or field.packer:
                yield field.name, base + field.offset, field.packer.format[1:] if field.packer else "Q"
            else:
                yield from members(field.type, base + field.offset)

    if (found := " ".join(member for member, _, _ in members(name, 0))) != order:
        raise TrackerError(f"the kernels' struct {name} has the members `{found}`, but Python packs `{order}`")
    text = "="
    for _, offset, code in [*members(name, 0), ("", dtype_of(name).itemsize, "")]:
        text += f"{offset - struct.calcsize(text)}x{code}"
    return struct.Struct(text).pack


def layout_assertions(structs: Iterable[str] = ()) -> str:
    """Return C++ that compiles only if these structs, and those that they use, are laid out as their dtypes.

    By default it checks all kernels.
    """

    def assertions(name: str, spelling: str) -> Iterator[str]:
        layout = layout_of(name)
        yield f"static_assert(sizeof({spelling}) == {layout.dtype.itemsize});"
        for field in layout.fields:
            yield f"static_assert(OFFSET({spelling}, {field.name}) == {field.offset});"
            if field.argument in _structs():
                yield from assertions(field.argument, field.argument)
            if field.type in _structs():
                argument = "float" if field.argument == "T" else field.argument
                yield from assertions(field.type, f"{field.type}<{argument}>" if argument else field.type)

    lines = dict.fromkeys(line for name in structs or kernel_shapes() for line in assertions(name, name))
    return "\n".join(["namespace tracker {", *lines, "}"])
