"""Files that appear under their name only when they are complete."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tracker._errors import TrackerError


@contextmanager
def atomic_path(target: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Yield an empty scratch file with the suffix of `target`, which becomes `target` if the block succeeds."""
    target = Path(target)
    if target.exists() and not overwrite:
        raise TrackerError(f"{target}: already exists; pass --overwrite to replace it")
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial{target.suffix}")
    try:
        scratch.touch(exist_ok=False)
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise TrackerError(f"{target}: cannot be written: {error.strerror or error}") from None
