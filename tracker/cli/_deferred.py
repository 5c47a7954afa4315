"""Puts off the import of awkward, which would take a quarter of a short run. A TTree of plain hits never needs it.

uproot imports awkward at once. `importlib.util.LazyLoader` cannot help, since each further `import` sets it off.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class _Awkward(ModuleType):
    """Stands in for the module, and imports it as soon as anything is asked of it."""

    def __getattr__(self, name: str) -> Any:
        _withdraw(self)
        return getattr(importlib.import_module(self.__name__), name)


class _Form:
    """Stands in for a class of `awkward.forms`. While uproot loads, it lists a few of those for `isinstance`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, getattr(importlib.import_module("awkward.forms"), self._name))


class _Forms:
    def __getattr__(self, name: str) -> _Form:
        return _Form(name)


@contextmanager
def awkward_deferred() -> Iterator[None]:
    """The modules that are imported within get a stand-in. All later ones, such as a user's filter, get awkward."""
    stand_in = _Awkward("awkward")
    vars(stand_in)["forms"] = _Forms()
    sys.modules.setdefault("awkward", stand_in)
    try:
        yield
    finally:
        _withdraw(stand_in)


def _withdraw(stand_in: _Awkward) -> None:
    vars(stand_in).pop("forms", None)
    if sys.modules.get("awkward") is stand_in:
        del sys.modules["awkward"]
