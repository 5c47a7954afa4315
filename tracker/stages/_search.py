"""One pass on the unused hits: what its stages share."""

from numbers import Integral
from typing import Any

import numpy as np

from tracker.algorithm import _buffers as b, set_targets
from tracker.config import Config
from tracker.errors import TrackerError
from tracker.stages._given import ArrayLike, Given, Integers
from tracker.stages._runner import Arrays, Part, Window, upload
from tracker.stages._session import Session
from tracker.stages._unused import Numbering, Unused, plan_unused
from tracker.stages._vertices import Seeds, find_vertices


class Search:
    def __init__(
        self,
        session: Session,
        pass_: int | str | None,
        used: ArrayLike | None,
        vertices: ArrayLike | None,
        given: Given | None = None,
    ) -> None:
        self.session = session
        self.number = _pass_number(session.config, pass_, given)
        self.unused = Unused(session, used)
        self._seeds = Seeds(session, find_vertices(session) if vertices is None else vertices)

    def start(self, window: Window) -> tuple[Numbering, Arrays]:
        """With the uploads of `plan_search`."""
        numbering = Numbering(self.unused, window)
        return numbering, {b.USED: numbering.used, **self._seeds.uploads(window)}

    def labels(self, first_rows: Integers) -> dict[str, Any]:
        """The fields with which items start, from one hit of each."""
        frame = self.session.frames.ids[self.session.frame_of[first_rows]]
        return {"frame": frame, "pass_number": np.full(len(frame), self.number, np.int16)}


def plan_search(draft: b.Draft, part: Part) -> None:
    plan_unused(draft)
    upload(draft, b.SEEDS, b.FRAME_SEEDS)
    set_targets(draft, part.number)


def _pass_number(config: Config, wanted: int | str | None, given: Given | None) -> int:
    names = [settings.name for settings in config.passes]
    carried = given.numbers("pass_number", np.int64) if given and "pass_number" in given else np.empty(0, np.int64)
    if wanted is None:
        wanted = int(carried[0]) if len(carried) else 0
    if isinstance(wanted, str) and wanted in names:
        number = names.index(wanted)
    elif isinstance(wanted, Integral) and not isinstance(wanted, bool) and 0 <= wanted < len(names):
        number = int(wanted)
    else:
        raise TrackerError(f"the config has no pass {wanted!r}; it has {', '.join(names)}, or 0 to {len(names) - 1}")
    if given:
        given.require(carried == number, f"it is of pass {{}}, and this is pass {number}", of=carried)
    return number
