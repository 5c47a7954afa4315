"""Stage functions and filters on the CUDA back end."""

import numpy as np
import pytest
from runtime_support import case_named, filtered_result, results_of_stages, stiff

import tracker
from tracker.pipeline._filters import FILTERED_TABLES


@pytest.mark.parametrize("results", [results_of_stages, filtered_result])
@pytest.mark.parametrize("name", ["its2", "sliced"])
def test_they_give_the_cpus_result(emulate, results, name):
    gpu = emulate()
    assert results(case_named(name), "cuda") == results(case_named(name), "cpu")
    assert gpu.finish() == []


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


@pytest.mark.parametrize("table", FILTERED_TABLES)
def test_a_filter_gets_the_devices_own_arrays(emulate, table):
    gpu = emulate()

    def to_host(name, column):
        assert isinstance(column, gpu.cupy.ndarray)
        if name == "curvature":
            assert any(np.shares_memory(column.values, block) for block in gpu.device_blocks), "it is a copy"
        return column.get()

    assert rows_seen(table, "cuda", to_host) == rows_seen(table, "cpu", lambda _, column: column)
    assert gpu.finish() == []


def test_what_a_filter_keeps_on_the_device_is_ready_for_its_next_call(emulate):
    gpu, case, kept = emulate(), case_named("its2"), []

    def keep(rows):
        kept.append(gpu.cupy.asarray(np.float32([1.0])))
        return abs(rows["curvature"]) < kept[0]

    with case.engine(backend="cuda", filters={"tracklets": keep}) as engine:
        assert case.differences(case.through(engine)) == []
    assert len(kept) > 1
    assert gpu.faults == []


@pytest.mark.gpu
@pytest.mark.parametrize("results", [results_of_stages, filtered_result])
@pytest.mark.parametrize("name", ["its2", "generic"])
def test_a_card_gives_the_cpus_result(results, name):
    assert results(case_named(name), "cuda") == results(case_named(name), "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("table", FILTERED_TABLES)
def test_a_filter_gets_the_same_rows_on_a_card(table):
    assert rows_seen(table, "cuda", lambda _, column: column.get()) == rows_seen(table, "cpu", lambda _, column: column)
