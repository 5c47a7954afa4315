"""The native loops that sort and pack a given table give what plain NumPy and Python do."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tracker.algorithm import GIVEN_TRACKLETS
from tracker.runtime import CpuDevice, dtype_of
from tracker.stages._packing import RecordPacker, group_by_key, merge_pairs

HITS = 5


@pytest.fixture(scope="module")
def host():
    device = CpuDevice(2)
    yield device
    device.close()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(mentions=st.lists(st.tuples(*[st.integers(0, HITS - 1)] * 2), max_size=40))
def test_pairs_are_grouped_and_merged(host, mentions):
    pairs = np.array(mentions, np.int64).reshape(-1, 2)
    order, starts = group_by_key(host, pairs[:, 1], HITS)
    assert order.tolist() == np.argsort(pairs[:, 1], kind="stable").tolist()
    assert starts.tolist() == np.searchsorted(pairs[order, 1], range(HITS + 1)).tolist()

    distinct = sorted(dict.fromkeys(mentions), key=lambda pair: pair[1])
    (order, starts), places = merge_pairs(host, pairs, HITS)
    assert order.tolist() == [mentions.index(pair) for pair in distinct]
    assert starts.tolist() == np.searchsorted(pairs[order, 1], range(HITS + 1)).tolist()
    assert places.tolist() == [distinct.index(pair) for pair in mentions]


@pytest.mark.parametrize("count", [0, 1, 512, 20_001])
def test_records_have_the_chosen_rows_and_zeros(host, count):
    random = np.random.default_rng(count)
    k, opens, rows = random.normal(size=200)[::2], random.random(100) < 0.5, random.integers(0, 100, count)
    wanted = np.zeros(count, dtype_of(GIVEN_TRACKLETS.row))
    wanted["shape"]["k"], wanted["opens"] = k[rows], opens[rows]
    assert RecordPacker(host, GIVEN_TRACKLETS, {"shape.k": k, "opens": opens})(rows).tobytes() == wanted.tobytes()
