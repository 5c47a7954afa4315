"""NVRTC's PTX as the kernels of an emulated GPU. ptx_machine.cpp runs it; an unknown instruction is an error."""

import re
import weakref
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from native_builds import built

COUNTS = np.dtype([(name, np.int64) for name in ("slots", "lane_slots", "lines", "misses", "atomics", "cycles")])

# These follow the enums of ptx_machine.cpp.
_SPACES = {"global": 1, "shared": 2, "local": 3, "param": 4}
_SPECIAL = {"%tid.x": 0, "%ntid.x": 1, "%ctaid.x": 2, "%ctaid.y": 3, "%nctaid.x": 4}
_PARAMETERS, _DEPOT, _SPECIALS = 5, 6, 7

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

_ENTRY = re.compile(r"\.entry (\w+)\(\s*\.param \.align \d+ \.b8 \w+\[(\d+)\].*?\n\{\n(.*?)\n\}\n", re.DOTALL)
_ARRAY = re.compile(r"\.(shared|local) \.align \d+ \.(?:b8\s+(\w+)\[(\d+)\]|\w+\s+(\w+));")
_INSTRUCTION = re.compile(r"(?:@(!?)(%?\w+)\s+)?([\w.:]+)\s*(.*);")
_REGISTER = re.compile(r"%(?:[a-z]+\d+|SPL?|nowhere)|[a-z]\w*")
_TYPE = re.compile(r"[busf]\d+|pred")


@cache
def _machine_library():
    library = built(Path(__file__).with_name("ptx_machine.cpp"), "-O2")
    for name, returns, takes in [
        ("operation_names", c_char_p, []),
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
    if operands and decoded.operation not in ("ST", "BARRIER", "WARP_SYNC"):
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
def _assemble(body, first_line, shared_arrays):
    """The instructions and the constants as bytes; the number of registers; the bytes of shared and local memory."""
    code, labels = [], {}
    for line, text in enumerate(body.split("\n"), first_line):
        text = text.partition("//")[0].strip()
        if text.endswith(":"):
            labels[text[:-1]] = len(code)
        elif text and text[0] not in ".{}":
            code.append(_decode(text, line))
    names = dict.fromkeys(name for one in code for name in (*one.targets, *one.sources, one.guard) if name)

    registers, constants, shared_bytes, depot_bytes = dict(_SPECIAL), {}, 0, 0
    for space, array, size, scalar in [*shared_arrays, *_ARRAY.findall(body)]:
        if space == "local":
            registers[array], depot_bytes = _DEPOT, int(size)
        elif (array or scalar) in names.keys() - constants.keys():
            constants[array or scalar] = shared_bytes = -(-shared_bytes // 16) * 16
            shared_bytes += int(size or 8)
    for name in names:
        if name.endswith("_param_0"):
            registers[name] = _PARAMETERS
        elif re.match(r"-?\d", name):
            constants[name] = (int(name[2:], 16) if name.startswith("0f") else int(name.rstrip("U"), 0)) % 2**64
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


class PtxKernels:
    """For `emulated_gpu.Gpu`. Without `checks` it runs several times as fast."""

    def __init__(self, ptx, checks=True):
        self._library = library = _machine_library()
        self._machine = library.create(checks)
        weakref.finalize(self, library.destroy, self._machine)
        self.argument_bytes, self._functions = {}, {}
        self.launched = set()
        self.counts = None
        """For each block of the last launch."""
        shared_arrays = tuple(array for array in _ARRAY.findall(ptx) if array[0] == "shared")
        for entry in _ENTRY.finditer(ptx):
            name, first_line = entry[1], ptx.count("\n", 0, entry.start(3)) + 1
            self.argument_bytes[name] = int(entry[2])
            try:
                assembled = _assemble(entry[3], first_line, shared_arrays)
            except NotImplementedError as error:
                raise NotImplementedError(f"the PTX of {name} is inexact, or the interpreter lacks {error}") from None
            self._functions[name] = library.add_function(self._machine, name.encode(), *assembled)
            assert self._functions[name] >= 0, f"{name} needs more shared or local memory than the machine has"

    def allocated(self, address, size):
        self._library.allocate(self._machine, address, size)

    def freed(self, address):
        self._library.release(self._machine, address)

    def written(self, address, size):
        self._library.note_written(self._machine, address, size)

    def launch(self, name, arguments, grid, block, seed):
        """Returns its faults."""
        self.launched.add(name)
        self.counts = np.zeros(grid[::-1], COUNTS)
        shape = len(arguments), *grid, block, self.counts.ctypes.data, seed
        return self._library.launch(self._machine, self._functions[name], arguments, *shape).decode().splitlines()
