"""A progress bar on a terminal, and nothing in a log."""

import sys
from typing import Any, Self


class Progress:
    def __init__(self, total: int, unit: str, delay: float = 0.0) -> None:
        self.count = 0
        self._bar: Any = None
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit=unit, delay=delay, leave=False, dynamic_ncols=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int) -> None:
        self.count += steps
        if self._bar is not None:
            self._bar.update(steps)

    def say(self, message: str) -> None:
        """Print a line to standard error, above the bar."""
        if self._bar is not None:
            self._bar.clear()
        print(message, file=sys.stderr)
