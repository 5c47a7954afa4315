import awkward as ak

import tracker
from tracker import stages


def test_chained_stages_give_the_cpu_result(emulate, sample_hits):
    emulate()
    config = tracker.load_config("its2", {"passes": [{"name": "only", "pt_min": 0.2, "min_hits": 5}]})
    hits = sample_hits[3:5]
    result, expected = stages.fit(hits, config, backend="cuda"), tracker.reconstruct(hits, config, backend="cpu")
    assert len(expected.tracks) > 20
    assert ak.array_equal(result.tracks, expected.tracks) and ak.array_equal(result.vertices, expected.vertices)
    assert ak.array_equal(*(stages.index(hits, config, backend=backend) for backend in ("cuda", "cpu")))
