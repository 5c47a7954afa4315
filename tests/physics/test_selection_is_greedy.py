import numpy as np
import pytest
from hit_tools import from_rows, hit_lists
from hypothesis import example, given, settings, strategies as st

from tracker import stages

HITS = 60


def greedy(lists, scores):
    taken, winners = set(), set()
    for row in sorted(range(len(lists)), key=lambda row: -scores[row]):
        if taken.isdisjoint(lists[row]):
            taken.update(lists[row])
            winners.add(row)
    return winners


def test_on_the_roads_of_every_pass(its2, sample_hits):
    found, losers, twins = [], 0, 0
    for number in range(len(its2.passes)):
        roads = stages.roads(sample_hits, its2, pass_=number, used=found)
        found.append(tracks := stages.select(sample_hits, its2, roads, used=found))
        lists = hit_lists(roads)
        winners, made = greedy(lists, roads.score.tolist()), set(tracks.road.tolist())
        assert len(made) == len(tracks) and made <= winners
        # A winner makes no track only as a twin, most of whose hits are then on the track of a better one.
        for row in winners - made:
            shared = [len(set(lists[row]).intersection(own)) for own in hit_lists(tracks)]
            assert 2 * max(shared) > len(lists[row]) and tracks.score[np.argmax(shared)] >= roads.score[row]
            twins += 1
        for row, own in zip(tracks.road.tolist(), hit_lists(tracks), strict=True):
            assert tuple(hit for hit in own if hit in lists[row]) == lists[row]
        losers += len(roads) - len(tracks)
    assert losers > 1000 and twins < 5


@pytest.fixture(scope="module")
def far_apart(its2):
    """So far that none is the overlap hit of another."""
    angle, layer = np.arange(HITS) * 0.1, np.arange(HITS) % 7
    r = np.array([own.position for own in its2.layers])[layer]
    return from_rows([np.stack([r * np.cos(angle), r * np.sin(angle), 0 * r, layer], axis=1)])


SCORES = st.sampled_from([-2.0, -0.0, 0.0, 7.0]) | st.floats(-100, 100, width=32)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.lists(st.integers(0, HITS - 1), min_size=3, max_size=5, unique=True), SCORES), max_size=60)
)
# Each waits for the one before, which takes a round for every second road.
@example([([n, n + 1, n + 2], 100.0 - n) for n in range(0, HITS - 2, 2)])
@example([([0, 1, 2], -0.0), ([2, 3, 4], 0.0)])
def test_on_any_conflicts_and_ties(its2, far_apart, roads):
    lists, scores = [hits for hits, _ in roads], [score for _, score in roads]
    tracks = stages.select(far_apart, its2, {"hit_index": lists, "score": scores, "curvature": [0.0] * len(roads)})
    assert sorted(tracks.road.tolist()) == sorted(greedy(lists, scores))
    assert tracks.hit_index.tolist() == [lists[row] for row in tracks.road.tolist()]
