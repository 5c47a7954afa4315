"""Comparisons of results, bit for bit."""

import awkward as ak


def assert_identical(array, other):
    """The two arrays must agree in type and in every bit."""
    assert array.type == other.type
    (_, _, buffers), (_, _, others) = (ak.to_buffers(ak.to_packed(own)) for own in (array, other))
    assert [buffer.tobytes() for buffer in buffers.values()] == [buffer.tobytes() for buffer in others.values()]


def assert_same_result(result, other):
    for tree in ("tracks", "vertices", "frames"):
        assert_identical(getattr(result, tree), getattr(other, tree))
