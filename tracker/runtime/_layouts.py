"""The structs of the kernel headers, as NumPy dtypes. The header is the one declaration of each."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

KERNEL_SOURCES = Path(__file__).parents[1] / "kernels"
LARGEST_BUNDLE = 8

_SCALARS = {"u8": "B", "short": "h", "int": "i", "u32": "I", "i64": "q", "u64": "Q", "float": "f"}
_STRUCT = re.compile(r"^struct (?:alignas\(16\) )?(\w+) \{\n(.*?)^\};", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"^  (const )?(\w+)(?:<(\w+)>)?(\**) (\w+)(?:\[(\d+)\])?;", re.MULTILINE)


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    """Of the value, or of what it points to."""
    row: str
    """The template argument of an `Output`."""
    offset: int
    is_pointer: bool
    is_const: bool
    is_merged: bool
    packer: struct.Struct | None
    """For a scalar, or an array of them."""


@dataclass(frozen=True)
class Layout:
    dtype: np.dtype[Any]
    fields: tuple[Field, ...]


@cache
def sources() -> dict[str, str]:
    """The text of each header, by file name."""
    return {path.name: path.read_text("utf-8") for path in sorted(KERNEL_SOURCES.glob("*.h"))}


@cache
def kernel_shapes() -> dict[str, str]:
    """Each kernel's name, and whether it is a MAP or an EXPAND."""
    return {name: shape for shape, name in re.findall(r"\b(MAP|EXPAND)\((\w+)\)", sources()["all.h"])}


@cache
def has_trait(kernel: str, trait: str) -> bool:
    """One of those that kernels/shapes.h lists."""
    return f"static constexpr bool {trait} = true;" in _bodies()[kernel]


def bundle_size(kernel: str) -> int:
    """The steps that one CUDA launch can take, as `Bundle` in kernels/cuda_entries.h has it."""
    return min(4096 // dtype_of(kernel).itemsize, LARGEST_BUNDLE)


@cache
def _bodies() -> dict[str, str]:
    return {name: body for text in sources().values() for name, body in _STRUCT.findall(text)}


def dtype_of(name: str) -> np.dtype[Any]:
    return np.dtype(_SCALARS[name]) if name in _SCALARS else layout_of(name).dtype


@cache
def layout_of(name: str) -> Layout:
    declared = _FIELD.findall(_bodies()[name])
    dtype = np.dtype(
        [
            (field, np.uint64 if stars else dtype_of(kind), (int(length),) if length else ())
            for _, kind, _, stars, field, length in declared
        ],
        align=True,
    )
    assert dtype.fields is not None
    fields = (
        Field(
            field,
            row if kind == "Merged" else kind,
            "" if kind == "Merged" else row,
            dtype.fields[field][1],
            bool(stars),
            bool(const),
            kind == "Merged",
            struct.Struct(f"={length}{_SCALARS[kind]}") if kind in _SCALARS and not stars else None,
        )
        for const, kind, row, stars, field, length in declared
    )
    return Layout(dtype, tuple(fields))


def record(name: str, /, **values: Any) -> np.void:
    """One struct, from the values of all its fields."""
    layout = layout_of(name)
    row: np.void = np.array([tuple(values[field.name] for field in layout.fields)], layout.dtype)[0]
    return row


@cache
def packer_of(name: str) -> Callable[..., bytes]:
    """Packs a struct from the values of its fields in order, with those of inner structs in their place."""

    def codes(struct_name: str, base: int) -> Iterator[tuple[int, str]]:
        for field in layout_of(struct_name).fields:
            if field.is_pointer or field.packer:
                yield base + field.offset, field.packer.format[1:] if field.packer else "Q"
            else:
                yield from codes(field.type, base + field.offset)

    text = "="
    for offset, code in [*codes(name, 0), (dtype_of(name).itemsize, "")]:
        text += f"{offset - struct.calcsize(text)}x{code}"
    return struct.Struct(text).pack


def layout_assertions(structs: Iterable[str] = ()) -> str:
    """C++ that compiles only if structs, by default all kernels, and those they use are laid out as the dtypes."""

    def assertions(name: str, spelling: str) -> Iterator[str]:
        layout = layout_of(name)
        yield f"static_assert(sizeof({spelling}) == {layout.dtype.itemsize});"
        for field in layout.fields:
            yield f"static_assert(OFFSET({spelling}, {field.name}) == {field.offset});"
            if field.row and field.row not in _SCALARS:
                yield from assertions(field.row, field.row)
            if field.type in _bodies():
                yield from assertions(field.type, f"{field.type}<{field.row}>" if field.row else field.type)

    lines = dict.fromkeys(line for name in structs or kernel_shapes() for line in assertions(name, name))
    return "\n".join(
        [
            "#ifdef __CUDA_ARCH__",
            "#define OFFSET(Struct, field) __INTADDR__(&((Struct*)0)->field)",
            "#else",
            "#define OFFSET __builtin_offsetof",
            "#endif",
            *lines,
        ]
    )
