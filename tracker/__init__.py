"""Charged-particle track reconstruction for silicon detectors. Units are cm, GeV and T.

>>> config = tracker.load_config("its2")
>>> hits = tracker.read_hits("hits.root", config)
>>> tracker.reconstruct(hits, config).tracks.pt
"""

import importlib
from typing import TYPE_CHECKING, Any

from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker import analysis, stages
    from tracker.config import Config, load_config
    from tracker.io import read_hits
    from tracker.pipeline import Pipeline, Result, reconstruct, release_memory
    from tracker.quality import evaluate
    from tracker.simulation import simulate

__version__ = "0.2.0"
__all__ = [
    "Config",
    "Pipeline",
    "Result",
    "TrackerError",
    "analysis",
    "evaluate",
    "load_config",
    "read_hits",
    "reconstruct",
    "release_memory",
    "simulate",
    "stages",
]

# Imported on first use, so that `tracker --help` loads neither NumPy nor uproot.
_HOMES = {
    "Config": "tracker.config",
    "Pipeline": "tracker.pipeline",
    "Result": "tracker.pipeline",
    "evaluate": "tracker.quality",
    "load_config": "tracker.config",
    "read_hits": "tracker.io",
    "reconstruct": "tracker.pipeline",
    "release_memory": "tracker.pipeline",
    "simulate": "tracker.simulation",
}


def __getattr__(name: str) -> Any:
    if name in ("analysis", "stages"):
        return importlib.import_module(f"tracker.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'tracker' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
