"""The median that spares a run the import of numpy.ma is NumPy's."""

import numpy as np
from hypothesis import example, given, settings, strategies as st

from tracker.conditions._spot import median


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20), st.sampled_from([np.float32, np.float64]))
@example([1, 2, np.nan], np.float32)
def test_it_is_that_of_numpy(values, dtype):
    values = np.array(values, dtype)
    np.testing.assert_equal(median(values), float(np.median(values)))


def test_no_values_have_none():
    assert np.isnan(median(np.empty(0)))
