"""`--filter`: a user's function, known by its name, source and data, so that every process finds the same one."""

import hashlib
import importlib
import operator
import re
import sys
import threading
import traceback
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from tracker.errors import TrackerError
from tracker.inputs import note_input
from tracker.job._filter_data import UnforeseeableError, fingerprint
from tracker.pipeline import FILTERED_TABLES, Filter

Sources = tuple[tuple[str, str], ...]
"""The name and the SHA-256 of a module, and then of those of the user's own that it imports."""

_imported: dict[str, tuple["NamedFilter", ModuleType]] = {}  # Each option has its latest import, by its text.
# The last import's modules. A worker outlives its jobs, and their files may have been edited.
_own_modules: list[str] = []
_lock = threading.Lock()


@dataclass(frozen=True)
class NamedFilter:
    table: str
    module: str
    function: str
    folder: str
    """Where the module is looked for before the installed ones."""
    sources: Sources = ()
    data: str = ""
    """This is the fingerprint of the code and values that the function reaches. Without one it is new for each job."""
    unforeseeable: str | None = None
    """If the function has no fingerprint, this names what it uses."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `table=module:function`, or `table=path.py:function`. The module is imported."""
        match = re.fullmatch(r"\s*([^=]*?)\s*=\s*(\S.*):\s*(\w+(?:\.\w+)*)\s*", text)
        if not match:
            raise TrackerError(f"--filter {text}: expected TABLE=MODULE:FUNCTION, such as tracklets=cuts:keep")
        table, module, function = match.groups()
        if table not in FILTERED_TABLES:
            raise TrackerError(f"--filter {text}: there is no table {table!r}; there are {', '.join(FILTERED_TABLES)}")
        folder = Path.cwd()
        if module.endswith(".py"):
            path = Path(module).expanduser().absolute()
            if not path.is_file():
                raise TrackerError(f"--filter {text}: {module}: no such file")
            module, folder = path.stem, path.parent
        named = cls(table, module, function, str(folder))
        with _lock:
            named = named._import()
            _imported[str(named)] = named, sys.modules[module]
        named.load()
        return named

    def __str__(self) -> str:
        return f"--filter {self.table}={self.module}:{self.function}"

    @property
    def provenance(self) -> dict[str, Any]:
        (_, sha256), *imports = self.sources
        return {
            "function": f"{self.module}:{self.function}",
            "sha256": sha256,
            "imports": dict(imports),
            "data": None if self.unforeseeable else self.data,
        }

    def load(self) -> Filter:
        """The function, if this process finds the same sources and data. What it raises becomes a TrackerError."""
        with _lock:
            if str(self) not in _imported or _imported[str(self)][0] != self:
                here = self._import()
                for name, sha256 in self.sources:
                    if _digest(found := sys.modules.get(name)) != sha256:
                        raise TrackerError(
                            f"{self}: {_file(found) or name} differs from the one that the job began with"
                        )
                if not self.unforeseeable and here.data != self.data:
                    raise TrackerError(
                        f"{self}: its data differ from those that the job began with; "
                        "give every worker the same files and environment variables"
                    )
                _imported[str(self)] = self, sys.modules[self.module]
            function = self._function_in(_imported[str(self)][1])

        def call(rows: Mapping[str, Any]) -> Any:
            try:
                return function(rows)
            except (Exception, SystemExit) as error:
                raise TrackerError(f"{self}: {self._explain(error)}") from error

        return call

    def _function_in(self, module: ModuleType) -> Any:
        try:
            function = operator.attrgetter(self.function)(module)
        except AttributeError:
            function = None
        if not callable(function):
            raise TrackerError(f"{self}: {_file(module) or self.module} has no function {self.function!r}")
        return function

    def _import(self) -> Self:
        """Import the module anew, and return the filter with the sources and data that it has now."""
        while _own_modules:
            sys.modules.pop(_own_modules.pop(), None)
        before = set(sys.modules)
        try:
            with _searching(self.folder):
                function = self._function_in(self._import_module())
                try:
                    data, unforeseeable = fingerprint(function), None
                except UnforeseeableError as error:
                    data, unforeseeable = uuid.uuid4().hex, str(error)
        finally:
            new = sorted(set(sys.modules) - before)
            _own_modules.extend(name for name in new if self._is_own(name, _file(sys.modules.get(name))))
        sources = tuple((name, _digest(sys.modules.get(name))) for name in dict.fromkeys([self.module, *_own_modules]))
        return replace(self, sources=sources, data=data, unforeseeable=unforeseeable)

    def _import_module(self) -> ModuleType:
        try:
            return importlib.import_module(self.module)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{self.module}.".startswith(f"{error.name}."):
                raise TrackerError(
                    f"{self}: there is no module {error.name!r}, in {self.folder} or installed"
                ) from None
            raise TrackerError(f"{self}: {self._explain(error)}") from error

    def _is_own(self, name: str, file: str | None) -> bool:
        """Whether a module is the filter's, or was found in its folder. A virtual environment there does not count."""
        top = name.partition(".")[0]
        if name == self.module or not file or top == "tracker":
            return name == self.module
        return file.endswith(".py") and Path(self.folder, top) in (Path(file).with_suffix(""), *Path(file).parents)

    def _explain(self, error: BaseException) -> str:
        """The error, at the last line of the user's own code that led to it."""
        place, cause = "", str(error.args[0] if isinstance(error, KeyError) and error.args else error)
        for frame, line in traceback.walk_tb(error.__traceback__):
            if self._is_own(frame.f_globals.get("__name__", ""), frame.f_code.co_filename):
                place = f"{frame.f_code.co_filename}, line {line}: "
        if isinstance(error, SyntaxError) and error.filename:
            place, cause = f"{error.filename}, line {error.lineno}: ", error.msg
        return f"{place}{type(error).__name__}: {cause}".removesuffix(": ")


def by_table(filters: Iterable[NamedFilter]) -> dict[str, NamedFilter]:
    tables: dict[str, NamedFilter] = {}
    for named in filters:
        first = tables.setdefault(named.table, named)
        if (first.module, first.function, first.folder) != (named.module, named.function, named.folder):
            raise TrackerError(f"{named}: {named.table} have a filter already; join the two masks in one function")
    return tables


def filter_difference(recorded: Mapping[str, Any], filters: Iterable[NamedFilter]) -> str | None:
    """Say why an output whose provenance has these `filters` is out of date, as the end of a sentence about it."""
    tables = by_table(filters)
    wanted = {table: named.provenance for table, named in tables.items()}
    if changed := [table for table in {**recorded, **wanted} if recorded.get(table) != wanted.get(table)]:
        return f"comes from other filters, or their source or data have changed (it differs in {', '.join(changed)})"
    for named in (named for named in tables.values() if named.unforeseeable):
        return (
            f"may be out of date, since {named} uses {named.unforeseeable}. "
            "A filter can resume if its module reads all data into numbers and arrays when it is imported"
        )
    return None


@contextmanager
def _searching(folder: str) -> Iterator[None]:
    """Afterwards the folder comes last: the filter may import more, but its files must not hide our libraries."""
    # Cached bytecode would outlive an edit that keeps the size and the second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def _file(module: ModuleType | None) -> str | None:
    return getattr(module, "__file__", None)


def _digest(module: ModuleType | None) -> str:
    """Empty for a module that has no file."""
    loader, file = getattr(module, "__loader__", None), _file(module)
    if file is None or loader is None or not hasattr(loader, "get_data"):
        return ""
    note_input(file)
    return hashlib.sha256(loader.get_data(file)).hexdigest()
