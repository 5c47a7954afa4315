"""Keeps engines between calls, so that the next call finds their buffers, streams and threads ready."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tracker.config import Config
from tracker.pipeline._batches import forget_plans
from tracker.pipeline._engine import Engine, Settings
from tracker.pipeline._filters import Filter
from tracker.runtime import empty_pools

_MOST_SETTINGS = 4  # Engines are kept for so many different settings.
_MEMORY_SHARE = 0.25  # Idle engines hold at most this share of the memory that would be free without them.

_idle: list[Engine] = []
"""The engine that was used last comes last. Calls that ran side by side have left one engine each."""
_lock = threading.RLock()


@contextmanager
def kept_engine(config: Config, *, filters: Mapping[str, Filter] | None = None, **options: Any) -> Iterator[Engine]:
    """Lend the caller an engine for its sole use: one that an earlier call has left, or else a new one."""
    engine = _take(Settings(config, **options))
    is_new, engine = engine is None, engine or Engine(config, filters=filters, **options)
    try:
        if not is_new:
            engine.set_filters(filters)
            engine.measure_memory()
        yield engine
        if not engine.dispatcher.is_closed:
            _keep(engine)
    except BaseException:
        engine.close()  # Batches may still be in flight, so no later call can have it.
        raise


def release_memory() -> None:
    """Free the buffers, plans and threads that `reconstruct` and the stage functions keep for their next call.

    Results stay valid, and so does a `Pipeline`, which has a `close` of its own.

    >>> tracker.reconstruct(hits, config)
    >>> tracker.release_memory()
    """
    close_idle_engines()
    empty_pools()
    forget_plans()


def close_idle_engines() -> None:
    with _lock:
        while _idle:
            _idle.pop().close()


def _take(settings: Settings) -> Engine | None:
    """Remove the latest idle engine that suits the settings from the list, and return it."""
    with _lock:
        # A caller who sets a cap must not find the buffers of other calls on top of it.
        for other in [other for other in _idle if settings.max_memory and other.settings != settings]:
            _drop(other)
        if engine := next((engine for engine in reversed(_idle) if engine.suits(settings)), None):
            _idle.remove(engine)
        return engine


def _keep(engine: Engine) -> None:
    """Add the engine to the idle ones, and close the oldest until the rest are within the bounds."""
    engine.dispatcher.level()
    engine.set_filters(None)  # A filter may hold a large model, which the user must be able to free.
    with _lock:
        alike = [other for other in _idle if other.backend == engine.backend and other.device.is_current()] + [engine]
        most = _MEMORY_SHARE * (engine.device.available_memory() + sum(map(_size, alike)))
        _idle.append(engine)
        # An engine with `max_memory` is bounded by that instead.
        uncapped = [other for other in alike if not other.settings.max_memory]
        while sum(map(_size, uncapped)) > most:
            _drop(uncapped.pop(0))
        while len({other.settings for other in _idle}) > _MOST_SETTINGS:
            _drop(_idle[0])


def _size(engine: Engine) -> int:
    return engine.dispatcher.size + engine.device.pooled_bytes()


def _drop(engine: Engine) -> None:
    _idle.remove(engine)
    engine.close()


def _before_fork() -> None:
    """Close the idle engines, because a child process would inherit them without their threads."""
    _lock.acquire()
    close_idle_engines()


os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
