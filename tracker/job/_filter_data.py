"""Takes the fingerprint of all that decides a filter's answers: its code, and every value that this code can reach.

Values are taken as they are after the import, so it does not matter from which file, variable or server they came.
What a filter does beyond computing with them cannot be foreseen. Such a filter has no fingerprint.
"""

import builtins
import dis
import functools
import hashlib
import importlib
import importlib.util
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tracker.inputs import note_input

# These libraries only compute, apart from the names below.
_COMPUTING = {"builtins", "collections", "copyreg", "enum", "functools", "itertools", "json", "math", "operator"}
_COMPUTING |= {"types", "typing", "abc", "logging", "warnings", "numpy", "scipy", "sklearn", "cupy"}
_READING = re.compile(
    r"_*(load.*|open.*|read_.*|from_?(file|regex)|genfromtxt|memmap|DataSource|io|datasets|random|ctypes.*)"
)
_WRITING = re.compile(r"[bt]?([wax][bt+]*|r[bt]?\+[bt]?)")  # These modes of `open` change a file.
_UNFORESEEABLE = {"__import__", "compile", "eval", "exec", "getattr", "globals", "hash", "id", "input", "vars"}
_FILE_READERS = (open, np.load, np.loadtxt, np.genfromtxt, np.fromfile)
_PLAIN = (type(None), bool, int, float, complex, str, range, slice, type(Ellipsis))
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_IDLE = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL")  # These steps leave the arguments of a call as they are.
_SHOWING = ("__repr__", "__replace__")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class UnforeseeableError(Exception):
    """The message names something that a filter uses, and whose answers may change unnoticed."""


def fingerprint(function: Any) -> str:
    walk = _Walk()
    try:
        walk.add(function)
    except UnforeseeableError:
        raise
    except Exception as error:  # The objects of a user may raise anything when they are asked for their state.
        raise UnforeseeableError(f"something that cannot be examined ({type(error).__name__}: {error})") from None
    return walk.digest.hexdigest()


def _only_computes(module: str) -> bool:
    top, *inner = module.split(".")
    return top.lstrip("_") in _COMPUTING and not any(map(_READING.fullmatch, inner))


def _is_installed(module: str) -> bool:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return True
    spec = importlib.util.find_spec(top)
    return spec is None or str(spec.origin).startswith(_INSTALLED)


class _Walk:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}  # The values are held, so that none passes its id on.

    def _note(self, *facts: Any) -> None:
        self.digest.update(ascii(facts).encode())

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._note(value)
        elif kind in (bytes, bytearray):
            self._note(hashlib.sha256(value).digest())
        elif kind in (set, frozenset):
            self._note("set", sorted(map(fingerprint, value)))
        elif kind is tuple:
            self._add_all("tuple", *value)
        elif isinstance(value, np.dtype):
            self._note(value)
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_new(value)

    def _add_all(self, kind: str, *values: Any) -> None:
        self._note(kind, len(values))
        for value in values:
            self.add(value)

    def _add_new(self, value: Any) -> None:
        kind = type(value)
        if kind in (list, dict):
            self._add_all(kind.__name__, *(value.items() if kind is dict else value))
        elif kind is np.ndarray and value.dtype.names:  # The padding between fields holds no defined bytes.
            self._add_all("records", *((name, value[name]) for name in value.dtype.names))
        elif kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self._note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif kind in (np.random.Generator, np.random.RandomState):  # A trained model often still holds its own.
            self.add(value.bit_generator.state if kind is np.random.Generator else value.get_state())
        elif kind is ModuleType:
            self._add_module(value.__name__)
        elif kind in (MethodType, staticmethod, classmethod):
            self._add_all("method", value.__func__, getattr(value, "__self__", None))
        elif kind in (property, functools.cached_property):
            self.add(value.fget if kind is property else value.func)
        elif kind is MemberDescriptorType:
            self._note(value.__name__)
        elif kind.__module__.startswith(("functools", "numba")) and hasattr(value, "__wrapped__"):
            self.add(value.__wrapped__)
        elif kind is FunctionType or isinstance(value, type):
            self._add_definition(value)
        elif isinstance(state := _state_of(value), str):
            self._add_name(getattr(value, "__module__", None) or kind.__module__, state)
        else:
            self._add_all("object", kind, *(list(own) if hasattr(own, "__next__") else own for own in state))

    def _add_name(self, module: str, name: str) -> None:
        is_reader = _READING.fullmatch(name) and module != "json"
        if not _only_computes(module) or is_reader or (module == "builtins" and name in _UNFORESEEABLE):
            raise UnforeseeableError(f"{module}.{name}".removeprefix("builtins."))
        self._note(module, name)

    def _add_module(self, name: str) -> None:
        """Add a module that is used as a whole, so that any of its values may count."""
        if _only_computes(name):
            self._note(name)
        elif _is_installed(name):
            raise UnforeseeableError(f"the module {name}")
        else:
            values = vars(importlib.import_module(name)).items()
            self._add_all(name, *((key, value) for key, value in values if not key.startswith("__")))

    def _add_definition(self, value: Any) -> None:
        """Add a function or a class: by its name if it is a library's, and otherwise with all that it holds."""
        module = value.__globals__.get("__name__", "") if isinstance(value, FunctionType) else value.__module__
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or top in _COMPUTING:
            self._add_name(value.__module__ if _only_computes(module) else module, value.__name__)
        elif isinstance(value, type):
            members = vars(value).items()
            # What Python itself keeps in a class is left out, and so is the text that a dataclass shows.
            own = [(key, its) for key, its in members if not key.startswith(("__", "_abc")) or callable(its)]
            self._add_all(value.__name__, *value.__bases__, *(pair for pair in own if pair[0] not in _SHOWING))
        else:
            self._add_code(value.__code__, value.__globals__)
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = () if top in _COMPUTING else (value.__defaults__, value.__kwdefaults__, vars(value))
            self._add_all("function", *cells, *defaults)

    def _add_code(self, code: CodeType, names: dict[str, Any]) -> None:
        self._note(code.co_code, code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._add_code(constant, names)
            else:
                self.add(constant)
        steps, at = [step for step in dis.get_instructions(code) if step.opname not in _IDLE], 0
        while at < len(steps):
            step, at = steps[at], at + 1
            if step.opname == "IMPORT_NAME":
                self._add_import(step.argval, level=steps[at - 3].argval, members=steps[at - 2].argval)
            elif step.opname in (*_ATTRIBUTE, "IMPORT_FROM") and _READING.fullmatch(step.argval):
                raise UnforeseeableError(f"{step.argval} in {code.co_name}")
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                value = names.get(step.argval, getattr(builtins, step.argval, None))
                while steps[at].opname in _ATTRIBUTE and (isinstance(value, ModuleType) or value is os.environ):
                    value, at = getattr(value, steps[at].argval, None), at + 1
                at += self._add_use(value, steps[at:], names)

    def _add_import(self, module: str, level: int, members: Sequence[str] | None) -> None:
        """Add what a function imports when it is called."""
        if level:
            raise UnforeseeableError("a relative import within a function")
        if not (_only_computes(module) or _is_installed(module)):
            __import__(module, fromlist=members or ())  # A package has its modules among its values only after this.
        self._add_module(module)
        self._add_module(module.partition(".")[0])

    def _add_use(self, value: Any, steps: Sequence[dis.Instruction], names: dict[str, Any]) -> int:
        """Add a global value, or else the data that it reads in the next steps. Return how many steps that takes."""
        (name, *others), taken = _fixed_arguments(steps, names)
        is_named = isinstance(name, str | Path)
        is_getter = isinstance(value, MethodType) and value == os.environ.get
        if is_named and (value is os.environ or value is os.getenv or is_getter):
            self._note(os.environ.get(name))
            return taken
        if is_named and any(value is reader for reader in _FILE_READERS):
            if any(_WRITING.fullmatch(str(mode)) for mode in others):
                raise UnforeseeableError(f"{name}, which it writes")
            self._add_file(Path(name))
            return taken
        if is_named and value is Path and not others and _is_read(steps[taken]):
            self._add_file(Path(name))
            return taken + 1
        if isinstance(value, Path) and _is_read(steps[0]):
            self._add_file(value)
            return 1
        self.add(value)
        return 0

    def _add_file(self, path: Path) -> None:
        if not path.is_file():
            raise UnforeseeableError(f"{path}, which is no file")
        note_input(path)
        with path.open("rb") as file:
            self._note(hashlib.file_digest(file, "sha256").digest())


def _is_read(step: dis.Instruction) -> bool:
    return step.opname in _ATTRIBUTE and step.argval in ("read_text", "read_bytes")


def _fixed_arguments(steps: Sequence[dis.Instruction], names: dict[str, Any]) -> tuple[list[Any], int]:
    """Return the arguments of the call or lookup with which some steps begin, and the number of its steps.

    The first argument may be a global value, and the others must be constants. If not, there is only a None.
    """
    if steps[0].opname not in ("LOAD_CONST", "LOAD_GLOBAL"):
        return [None], 0
    others = list(itertools.takewhile(lambda step: step.opname in ("LOAD_CONST", "KW_NAMES"), steps[1:]))
    first = steps[0].argval if steps[0].opname == "LOAD_CONST" else names.get(steps[0].argval)
    values, end = [first, *(step.argval for step in others if step.opname == "LOAD_CONST")], steps[1 + len(others)]
    # The call must take all that was loaded, or else the first value is a function that makes the argument.
    counts = {"CALL": end.arg, "CALL_KW": (end.arg or 0) + 1, "BINARY_SUBSCR": 1}
    return (values, len(others) + 2) if counts.get(end.opname) == len(values) else ([None], 0)


def _state_of(value: Any) -> Any:
    """Return what pickle would store of an object: its name, or the parts from which it is built again."""
    return value.__name__ if isinstance(value, np.ufunc) else value.__reduce_ex__(4)
