"""An output is checked before the work, never takes an input's place, and gets its name only when it is complete."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracker.errors import TrackerError
from tracker.inputs import PathName, file_key as file_key, note_input, protecting_inputs, refuse_input
from tracker.io.formats._paths import split_tree
from tracker.io.output._permissions import Permissions
from tracker.io.output._scratch import remove_abandoned, scratch_path

PICTURE_FORMATS = ("png", "pdf", "svg")

_removed: dict[Path, Permissions | None] = {}  # These outputs were removed before the work, and had these permissions.


def refuse_clashes(inputs: Iterable[PathName], outputs: Iterable[tuple[str, str]]) -> None:
    """Raise if an output is an input or another output. An output is a name and a role, such as "the summary"."""
    written: dict[Hashable, str] = {}
    with protecting_inputs():
        for path in inputs:
            note_input(split_tree(os.fspath(path))[0])
        for name, role in outputs:
            refuse_input(name)
            if (key := file_key(name)) in written:
                raise TrackerError(f"{name}: would be both {written[key]} and {role}; rename one, or run them apart")
            written[key] = role


@contextmanager
def reserved(
    outputs: Mapping[str, PathName | None], inputs: Iterable[PathName | None], overwrite: bool
) -> Iterator[dict[str, Path]]:
    """Check the outputs before the work starts, and yield a scratch file for each role that has a name."""
    named = {role: os.fspath(name) for role, name in outputs.items() if name is not None}
    refuse_clashes(filter(None, inputs), ((name, f"the {role}") for role, name in named.items()))
    if "plot" in named and Path(named["plot"]).suffix.lower()[1:] not in PICTURE_FORMATS:
        suffixes = ", ".join(f".{name}" for name in PICTURE_FORMATS)
        raise TrackerError(f"{named['plot']}: the name of a picture must end in one of {suffixes}")
    with ExitStack() as stack:
        yield {role: stack.enter_context(atomic_path(name, overwrite)) for role, name in named.items()}


@contextmanager
def atomic_path(output: PathName, overwrite: bool, *, keep_suffix: bool = True, tidy: bool = True) -> Iterator[Path]:
    """Yield an empty scratch file with the suffix of `output`, which becomes `output` if the block succeeds.

    Without `keep_suffix`, a search by suffix cannot mistake what a killed process left behind for a result. With
    `tidy`, such leftovers are first removed from the folder. A caller that writes many files there does that once.
    An output that replaces a file gets its permissions, and until then only its owner can read it.
    """
    name = os.fspath(output)
    check_writable(name, overwrite)
    final = Path(os.path.realpath(name))  # The file behind a link is replaced, and the link stays.
    if tidy:
        remove_abandoned(final.parent)
    scratch = scratch_path(final, Path(name).suffix if keep_suffix else "")
    try:
        earlier = Permissions.of(final) or _removed.get(final)
        scratch.touch(0o600 if earlier else 0o666, exist_ok=False)
        try:
            yield scratch
            with scratch.open("r+b") as stream:
                if permissions := Permissions.of(final) or earlier:
                    permissions.give_to(scratch)
                os.fsync(stream.fileno())
            _publish(name, scratch, final, overwrite)
            _removed.pop(final, None)
        finally:
            with suppress(OSError):
                scratch.unlink()
    except OSError as error:
        is_ours = str(error.filename) in ("None", name, str(final), str(scratch))
        if isinstance(error, BrokenPipeError) or not is_ours:
            raise
        raise TrackerError(f"{name}: cannot be written: {error.strerror or error}") from None


def remove_output(output: PathName) -> None:
    """Delete a file that `atomic_path` will replace. The new one still gets its permissions."""
    final = Path(os.path.realpath(output))
    _removed[final] = Permissions.of(final)
    final.unlink()


def check_writable(name: str, overwrite: bool) -> None:
    """Raise now what `atomic_path` would raise later, as far as that can be foreseen."""
    refuse_input(name)
    refuse_url(name)
    try:
        cause = _obstacle(Path(os.path.realpath(name)), overwrite)
    except OSError as error:
        cause = error.strerror
    if cause:
        raise TrackerError(f"{name}: cannot be written: {cause}")
    if not overwrite and Path(name).exists():
        raise TrackerError(f"{name}: already exists; pass --overwrite to replace it")


def refuse_url(name: str) -> None:
    if "://" in name:
        raise TrackerError(f"{name}: cannot be written: an output must be a local path, not a URL")


def _obstacle(final: Path, overwrite: bool) -> str | None:
    if not final.parent.is_dir():
        return f"there is no directory {final.parent}"
    if final.exists() and not final.is_file():
        return "it is a directory" if final.is_dir() else "it is not a regular file"
    if not os.access(final.parent, os.W_OK | os.X_OK):
        return f"the directory {final.parent} is read-only"
    if overwrite and final.exists() and not os.access(final, os.W_OK):
        return "it is read-only"
    return None


def _publish(name: str, scratch: Path, final: Path, overwrite: bool) -> None:
    refuse_input(name)  # The work may have read more files, such as the truth beside the hits.
    if overwrite:
        scratch.replace(final)
    else:
        try:
            final.hardlink_to(scratch)  # Unlike a rename, this fails if another process took the name meanwhile.
        except OSError:
            if os.path.lexists(final):
                raise TrackerError(f"{name}: appeared during the run; pass --overwrite to replace it") from None
            scratch.replace(final)  # This file system has no hard links.
    with suppress(OSError):  # Not every file system can sync a directory.
        folder = os.open(final.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
