"""What the `tracker` command does to its process, and a library must not."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from tracker.urls import without_secrets


class Terminated(KeyboardInterrupt):
    """A signal that asks for the end of the run. It unwinds as Ctrl-C does, so scratch files are removed."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Turn the signals of batch systems and closed terminals into `Terminated`. Ignored ones (nohup) stay so."""

    def terminate(number: int, frame: FrameType | None) -> None:
        raise Terminated(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGXCPU") if hasattr(signal, name)]
    in_charge = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if in_charge and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """A user has no use for the place in the source that warned."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        with suppress(OSError):
            print("tracker: warning:", *without_secrets(str(message)).split(), file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def quieten_blas() -> None:
    """NumPy's BLAS starts a spinning thread per core when it loads, and no command has work for them."""
    if "numpy" not in sys.modules:
        for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ.setdefault(variable, "1")


def print_any_name() -> None:
    """Let standard output escape what its encoding lacks, as standard error does. A file's name may be in any."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_stdout() -> None:
    """Keep the interpreter's last flush from failing again on a stream that has failed."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


@contextmanager
def imports_hidden_from_gc(runs_users_code: bool = False) -> Iterator[None]:
    """Large libraries make many objects that never die. Collecting among them only slows the start and the exit.

    Nor need the exit collect our own objects. A user's may hold a file that has yet to be flushed.
    """
    if "uproot" in sys.modules or not gc.isenabled():
        yield
        return
    if not runs_users_code:
        atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
