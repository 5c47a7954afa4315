"""The stages of the reconstruction, each callable on its own.

Each takes the hits, a config and the output of the stage before, which it computes if it is left out. Each returns a
flat awkward array whose `frame` and `hit_index` mean what they do in an output file. This equals `reconstruct`:

>>> found = []
>>> for settings in config.passes:
...     found.append(stages.select(hits, config, pass_=settings.name, used=found))
>>> stages.fit(hits, config, found)

Common arguments:

- `pass_`: a pass of the config, by number or name. By default that of the array given, or else the first.
- `used`: hits that the pass does not see: tracks, a list of arrays of tracks, or plain hit indices.
- `vertices`: what tracks point to; see `vertices`. By default the seed vertices of all hits.
- `backend`, `threads`, `frames_per_batch`, `max_memory`: as in `reconstruct`. None changes a bit of the output.

Give all stages of one pass the same `used` and `vertices`, since cuts and scores follow from them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tracker.stages._cells import cells
from tracker.stages._fit import fit
from tracker.stages._index import index
from tracker.stages._roads import roads
from tracker.stages._select import select
from tracker.stages._tracklets import tracklets
from tracker.stages._vertices import vertices

if TYPE_CHECKING:
    from tracker.stages._cells import cells
    from tracker.stages._fit import fit
    from tracker.stages._index import index
    from tracker.stages._roads import roads
    from tracker.stages._select import select
    from tracker.stages._tracklets import tracklets
    from tracker.stages._vertices import vertices

__all__ = ["cells", "fit", "index", "roads", "select", "tracklets", "vertices"]


# On first use: the functions import the engine, which imports this package.
def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module(f"tracker.stages._{name}"), name)
    raise AttributeError(f"module 'tracker.stages' has no attribute {name!r}; it has {', '.join(__all__)}")


def __dir__() -> list[str]:
    return list(__all__)
