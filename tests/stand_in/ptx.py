"""Reads NVRTC's PTX for ptx_machine.cpp, which runs it. An unknown instruction is an error."""

import re
import weakref
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from native_builds import built

_COUNTED = ("slots", "lane_slots", "lines", "misses", "atomics", "cycles", "cycles_to_fence")
COUNTS = np.dtype([(name, np.int64) for name in _COUNTED])

# These follow the enums of ptx_machine.cpp.
_SPACES = {"global": 1, "shared": 2, "local": 3, "param": 4}
_SPECIAL = {"%tid.x": 0, "%ntid.x": 1, "%ctaid.x": 2, "%ctaid.y": 3, "%nctaid.x": 4, "%nctaid.y": 5}
_DEPOT, _SPECIALS = 6, 7

# A bit for each outcome that a comparison accepts: less, equal, greater, unordered.
_ORDERED = {"lt": 1, "eq": 2, "gt": 4, "le": 3, "ge": 6, "ne": 5, "lo": 1, "ls": 3, "hi": 4, "hs": 6, "num": 7}
_COMPARISONS = _ORDERED | {f"{name}u": outcomes | 8 for name, outcomes in _ORDERED.items()} | {"nan": 8}
# Whole instruction names, without their types, that are not simply those of an operation.
_NAMES = {
    **dict.fromkeys(["bra", "bra.uni"], "BRA"),
    **dict.fromkeys(["ret", "exit"], "RET"),
    **{f"{name}.rn": f"F{name.upper()}" for name in ("add", "sub", "mul", "div", "sqrt", "rcp")},
    **{f"shfl.sync.{mode}": f"SHUFFLE_{mode.upper()}" for mode in ("idx", "up", "down", "bfly")},
    **{f"cvta{way}.{space}": "MOV" for way in ("", ".to") for space in ("global", "local", "param")},
    "mul.lo": "MUL",
    "mul.hi": "MULHI",
    "mul.wide": "MULWIDE",
    "mad.lo": "MAD",
    "mad.wide": "MADWIDE",
    "shf.l.wrap": "SHFL",
    "shf.r.wrap": "SHFR",
    "bfind.shiftamt": "BFIND",
    "bar.sync": "BARRIER",
    "bar.red.or": "BARRIER_OR",
    "bar.warp.sync": "WARP_SYNC",
    "vote.sync.ballot": "BALLOT",
    "vote.sync.any": "VOTE_ANY",
    "vote.sync.all": "VOTE_ALL",
    "membar.gl": "FENCE",
}
# The issue slots and the latency of what ptxas makes of an operation, for the model. The others take 1 and 5.
_COSTS = {
    **dict.fromkeys(["MOV", "CVT", "FNEG", "NOT"], (0, 0)),
    **dict.fromkeys(["I2F", "F2I", "POPC", "BREV", "BFIND", "BALLOT"], (1, 15)),
    **dict.fromkeys(["DIV", "REM"], (22, 120)),
    **{f"SHUFFLE_{mode}": (1, 25) for mode in ("IDX", "UP", "DOWN", "BFLY")},
    "FDIV": (10, 60),
    "FSQRT": (9, 55),
    "FRCP": (9, 50),
    "BRA": (2, 8),
    "LD": (1, 30),
    "FENCE": (1, 400),
}

_PARAMETER = re.compile(r"\.[busf](\d+)\b[^,]*? (\w+_param_\d+)(?:\[(\d+)\])?")
_ARRAY = re.compile(r"\.(shared|local) \.align \d+ \.(?:b8\s+(\w+)\[(\d+)\]|\w+\s+(\w+));")
_INSTRUCTION = re.compile(r"(?:@(!?)(%?\w+)\s+)?([\w.:]+)\s*(.*);")
_REGISTER = re.compile(r"%(?:[a-z]+\d+|SPL?|nowhere)|[a-z]\w*")
_TYPE = re.compile(r"[busf]\d+|pred")


@cache
def _machine_library():
    library = built(Path(__file__).with_name("ptx_machine.cpp"), "-O2")
    for name, returns, takes in [
        ("operation_names", c_char_p, []),
        ("parameter_address", c_uint64, []),
        ("create", c_void_p, [c_int]),
        ("destroy", None, [c_void_p]),
        ("add_function", c_int, [c_void_p, c_char_p, c_char_p, c_int, c_char_p, *[c_int] * 4]),
        ("allocate", None, [c_void_p, c_uint64, c_uint64]),
        ("release", None, [c_void_p, c_uint64]),
        ("note_written", None, [c_void_p, c_uint64, c_uint64]),
        ("launch", c_char_p, [c_void_p, c_int, c_char_p, *[c_int] * 4, c_void_p, c_int]),
    ]:
        getattr(library, name).restype, getattr(library, name).argtypes = returns, takes
    return library


@cache
def _operations():
    return {name: number for number, name in enumerate(_machine_library().operation_names().decode().split())}


@dataclass
class _Instruction:
    operation: str
    type: str
    guard: str | None
    is_negated: bool
    line: int
    targets: list = field(default_factory=list)
    sources: list = field(default_factory=list)
    detail: int = 0
    space: int = 0
    is_volatile: bool = False
    offset: int = 0
    label: str | None = None

    @property
    def cost(self):
        # Most arguments, and a constant that is added to an address, become part of another instruction.
        is_fixed_argument = self.space == _SPACES["param"] and self.sources[0][0] != "%"
        is_offset = (self.operation, self.type) == ("ADD", "s64") and self.sources[1][0] != "%"
        return (0, 0) if is_fixed_argument or is_offset else _COSTS.get(self.operation, (1, 5))


def _decode(text, line):
    if not (match := _INSTRUCTION.fullmatch(text)):
        raise NotImplementedError(f"`{text}`, in line {line}")
    is_negated, guard, word, rest = match.groups()
    types = [part for part in word.split(".") if _TYPE.fullmatch(part)]
    head, *modifiers = (part for part in word.split(".") if part not in types)
    name, kind = ".".join([head, *modifiers]), types[-1] if types and types[-1] != "pred" else "b32"
    operands = [re.split(r"[,|]\s*", group.strip("{}[]")) for group in re.findall(r"\{.*?\}|\[.*?\]|[^,\s]+", rest)]
    decoded = _Instruction(_NAMES.get(name, name.upper()), kind, guard, bool(is_negated), line)
    if head == "red":
        head, operands = "atom", [["%nowhere"], *operands]
    if head in ("ld", "st", "atom"):
        address = operands[head != "st"]
        address[0], _, offset = address[0].partition("+")
        decoded.operation, decoded.offset, decoded.is_volatile = head.upper(), int(offset or 0), "volatile" in modifiers
        decoded.space = next((_SPACES[part] for part in modifiers if part in _SPACES), 0)
        if head == "atom":
            is_known = modifiers[-1] in ("add", "or", "and", "min", "max", "exch") and kind[0] != "f"
            decoded.operation, decoded.detail = (
                ("ATOM", _operations()[modifiers[-1].upper()]) if is_known else (word, 0)
            )
    elif head == "setp" and len(modifiers) == 1:
        decoded.operation, decoded.detail = "FSETP" if kind == "f32" else "SETP", _COMPARISONS[modifiers[0]]
    elif word == "cvt.rzi.s32.f32":
        decoded.operation = "F2I"
    elif name == "cvt.rn" and types[0] == "f32":
        decoded.operation = "I2F"
    elif name == "cvt":
        decoded.detail = 2 * int(types[0][1:]) + (types[0][0] == "s")
    elif name == "mov" and operands[1] == ["%globaltimer"]:
        decoded.operation, operands = "CLOCK", operands[:1]
    elif name == "mov" and max(map(len, operands)) == 2:
        decoded.operation = "UNPACK" if len(operands[0]) == 2 else "PACK"
    elif kind == "f32" and name in ("min", "max", "neg", "abs"):
        decoded.operation = f"F{name.upper()}"
    elif head == "bra":
        decoded.label, operands = rest, []
    elif head == "bfind":
        decoded.detail = len(modifiers)
    # Float arithmetic without .rn may be fused, so it is not known either.
    is_inexact = "f64" in types or (kind == "f32" and decoded.operation in ("ADD", "SUB", "MUL", "DIV", "CVT"))
    if is_inexact or decoded.operation not in _operations():
        raise NotImplementedError(f"`{text}`, in line {line}")
    if operands and decoded.operation not in ("ST", "BARRIER", "WARP_SYNC", "NANOSLEEP"):
        decoded.targets = operands.pop(0)
    decoded.sources = [operand for group in operands for operand in group]
    return decoded


def _joins(code, labels):
    """For each instruction, the first one that all paths from it to the end pass: its immediate post-dominator."""
    end = len(code)
    successors = []
    for number, one in enumerate(code):
        jumps = [end] if one.operation == "RET" else [labels[one.label]] if one.label else []
        successors.append(jumps + [number + 1] * (not jumps or one.guard is not None))
    # Sets of instructions, with a bit for each.
    passed, has_changed = [(2 << end) - 1] * end + [1 << end], True
    while has_changed:
        has_changed = False
        for number in reversed(range(end)):
            now = passed[successors[number][0]] & passed[successors[number][-1]] | 1 << number
            has_changed |= now != passed[number]
            passed[number] = now
    owners = {members: number for number, members in enumerate(passed)}
    return [owners.get(passed[number] ^ 1 << number, end) for number in range(end)]


@cache
def _assemble(entry):
    """The instructions and the constants as bytes; the number of registers; the bytes of shared and local memory."""
    code, labels = [], {}
    for line, text in enumerate(entry.body.split("\n"), entry.first_line):
        text = text.partition("//")[0].strip()
        if text.endswith(":"):
            labels[text[:-1]] = len(code)
        elif text and text[0] not in ".{}":
            code.append(_decode(text, line))
    names = dict.fromkeys(name for one in code for name in (*one.targets, *one.sources, one.guard) if name)

    registers, constants, shared_bytes, depot_bytes = dict(_SPECIAL), {}, 0, 0
    for space, array, size, scalar in [*entry.shared_arrays, *_ARRAY.findall(entry.body)]:
        if space == "local":
            registers[array], depot_bytes = _DEPOT, int(size)
        elif (array or scalar) in names.keys() - constants.keys():
            constants[array or scalar] = shared_bytes = -(-shared_bytes // 16) * 16
            shared_bytes += int(size or 8)
    constants |= {name: _machine_library().parameter_address() + offset for name, offset, _ in entry.parameters}
    for name in names:
        if re.match(r"-?\d", name):
            constants[name] = (int(name[2:], 16) if name[:2] in ("0f", "0d") else int(name.rstrip("U"), 0)) % 2**64
        elif not (name in registers or name in constants or _REGISTER.fullmatch(name)):
            raise NotImplementedError(f"the operand {name}")
    others = [name for name in names if name not in registers and name not in constants]
    registers |= {name: number for number, name in enumerate([*constants, *others], _SPECIALS)}

    def numbers(operands, length):
        return [registers[name] for name in operands] + [0] * (length - len(operands))

    rows = [
        [
            *(_operations()[one.operation], int(one.type[1:]), one.type[0] == "s", one.detail),
            *(one.space, one.is_volatile, registers.get(one.guard, -1), one.is_negated),
            *(len(one.targets), len(one.sources), *numbers(one.targets, 4), *numbers(one.sources, 5)),
            *(one.offset, labels.get(one.label, 0), join, *one.cost, one.line),
        ]
        for one, join in zip(code, _joins(code, labels), strict=True)
    ]
    packed = np.array(rows, np.int32).tobytes(), len(rows), np.array(list(constants.values()), np.uint64).tobytes()
    return *packed, len(constants), _SPECIALS + len(constants) + len(others), shared_bytes, depot_bytes


class Entry(NamedTuple):
    name: str
    parameters: tuple
    """The name, the offset and the size of each."""
    body: str
    first_line: int
    shared_arrays: tuple

    def packed(self, values):
        arguments = b""
        for (_, offset, _), value in zip(self.parameters, values, strict=True):
            arguments = arguments.ljust(offset, b"\0") + value
        return arguments


@cache
def entries_of(ptx):
    """The kernels of a module, by name."""
    shared_arrays = tuple(array for array in _ARRAY.findall(ptx) if array[0] == "shared")
    before, *texts = ptx.split(".entry ")
    entries, line = {}, before.count("\n") + 1
    for text in texts:
        head, _, body = text.partition("\n{\n")
        name, parameters, offset = head.partition("(")[0], [], 0
        for bits, own, length in _PARAMETER.findall(head):
            parameters.append((own, offset, size := int(length or int(bits) // 8)))
            offset += size + -size % 16
        # Inline assembly has braces of its own, and debugging sections may follow the last entry.
        body = re.split(r"^\s*\.(?:section|file)", body, maxsplit=1, flags=re.MULTILINE)[0]
        entries[name] = Entry(name, tuple(parameters), body, line + head.count("\n") + 2, shared_arrays)
        line += text.count("\n")
    return entries


def with_exact_arithmetic(ptx):
    """For CuPy's own kernels, which leave a GPU free to fuse and to flush. They only ever move a float64 here."""
    ptx = re.sub(r"\b(add|sub|mul)\.f32", r"\1.rn.f32", ptx.replace(".ftz", ""))
    return re.sub(r"\b(ld|st|mov|selp)((?:\.\w+)*)\.f64", r"\1\2.b64", ptx)


class Machine:
    def __init__(self, checks):
        self._library = library = _machine_library()
        self._machine = library.create(checks)
        weakref.finalize(self, library.destroy, self._machine).atexit = False
        self._functions = {}
        self.counts = None
        """For each block of the last launch."""

    def allocated(self, address, size):
        self._library.allocate(self._machine, address, size)

    def freed(self, address):
        self._library.release(self._machine, address)

    def written(self, address, size):
        self._library.note_written(self._machine, address, size)

    def load(self, entry):
        if entry not in self._functions:
            try:
                assembled = _assemble(entry)
            except NotImplementedError as error:
                cause = f"the PTX of {entry.name} is inexact, or the interpreter lacks {error}"
                raise NotImplementedError(cause) from None
            self._functions[entry] = self._library.add_function(self._machine, entry.name.encode(), *assembled)
            assert self._functions[entry] >= 0, f"{entry.name} needs more shared or local memory than the machine has"
        return self._functions[entry]

    def launch(self, entry, arguments, grid, block, seed):
        """Returns its faults. The machine has only whole warps; CuPy's kernels stride by the size of any block."""
        self.counts = np.zeros(grid[::-1], COUNTS)
        shape = len(arguments), *grid, block + -block % 32, self.counts.ctypes.data, seed
        return self._library.launch(self._machine, self.load(entry), arguments, *shape).decode().splitlines()
