"""Labels of any size and sign are grouped as `np.unique` groups them."""

import numpy as np
from hypothesis import given, settings, strategies as st

from tracker.io.hits._layouts import distinct_rows

LABELS = st.integers(0, 3) | st.integers(-2, 40) | st.integers(-(2**63), 2**63 - 1)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 5), LABELS, LABELS), max_size=30), st.integers(1, 3))
def test_distinct_rows_are_those_of_numpy(rows, width):
    table = np.array(rows, np.int64).reshape(-1, 3)[:, :width]
    distinct, inverse = distinct_rows([table[:, 0].astype(np.uint8), *table.T[1:]])
    assert distinct.tolist() == np.unique(table, axis=0).tolist()
    assert distinct[inverse].tolist() == table.tolist()
