"""Shows the progress of long work on standard error."""

import sys
from typing import Any, Self


class Progress:
    """A terminal gets a progress bar, and a log gets nothing."""

    def __init__(self, total: int, unit: str, *, wanted: bool = True, delay: float = 0.0) -> None:
        """The bar appears after `delay` seconds, and only if it is `wanted`."""
        self.count = 0
        self._bar: Any = None
        # Even a disabled tqdm starts a thread and loads multiprocessing, which a batch job should not pay for.
        if wanted and sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit=unit, delay=delay, leave=False, dynamic_ncols=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int = 1) -> None:
        self.count += steps
        if self._bar is not None:
            self._bar.update(steps)

    def say(self, message: str) -> None:
        """Print a line to standard error, above the bar."""
        if self._bar is not None:
            self._bar.clear()
        print(message, file=sys.stderr)
