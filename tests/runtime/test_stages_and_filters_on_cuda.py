"""Stage functions and filters on the CUDA back end."""

import numpy as np
import pytest
from runtime_support import case_named, filtered_result, results_of_stages, stiff

import tracker
from tracker.pipeline._filters import FILTERED_TABLES


@pytest.mark.gpu
@pytest.mark.parametrize("results", [results_of_stages, filtered_result])
@pytest.mark.parametrize("name", ["its2", "generic", "sliced"])
def test_they_give_the_cpus_result(results, name):
    assert results(case_named(name), "cuda") == results(case_named(name), "cpu")


def rows_seen(table, backend, to_host):
    """Every column of every row that a filter is shown, in a fixed order."""
    seen, case = [], case_named("its2")

    def keep(rows):
        columns = [to_host(name, rows[name]).tolist() for name in rows]
        seen.extend(map(repr, zip(*columns, strict=True)))
        return stiff(rows)

    result = tracker.reconstruct(case.hits, case.config, backend, filters={table: keep})
    assert 0 < len(result.tracks) < len(tracker.reconstruct(case.hits, case.config, "cpu").tracks)
    return sorted(seen)


@pytest.mark.gpu
@pytest.mark.parametrize("table", FILTERED_TABLES)
def test_a_filter_gets_the_same_rows_as_cupy_arrays(table):
    assert rows_seen(table, "cuda", lambda _, column: column.get()) == rows_seen(table, "cpu", lambda _, column: column)


@pytest.mark.gpu
@pytest.mark.parametrize("table", FILTERED_TABLES)
def test_what_a_filter_writes_to_its_columns_changes_no_track(table):
    def scribble(rows):
        keep = rows["curvature"] == rows["curvature"]
        for name in rows:
            rows[name][...] = 0
        return keep

    case_named("its2").check(backend="cuda", filters={table: scribble})


@pytest.mark.gpu
def test_what_a_filter_keeps_on_the_device_outlives_the_call_and_the_engine():
    import cupy

    kept = []

    def keep(rows):
        kept.append(cupy.asarray(np.float32([1.0])))
        return abs(rows["curvature"]) < kept[0]

    case_named("its2").check(backend="cuda", filters={"tracklets": keep})
    assert len(kept) > 1
    assert {own.get().item() for own in kept} == {1.0}


def test_the_arrays_of_filters_go_with_the_engine(emulate):
    gpu = emulate()
    filtered_result(case_named("its2"), "cuda")
    tracker.release_memory()
    assert gpu.used == 0


def test_those_that_a_filter_has_kept_can_be_released_once_they_are_dropped(emulate):
    gpu, kept = emulate(), []

    def keep(rows):
        kept.append(rows["curvature"].copy())
        return kept[-1] == kept[-1]

    case_named("its2").check(backend="cuda", filters={"cells": keep})
    assert gpu.used
    kept.clear()
    tracker.release_memory()
    assert gpu.used == 0
