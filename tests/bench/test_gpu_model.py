"""The model's arithmetic, on operations whose outcome is known."""

import pytest
from gpu_model import GAP, HOST, Operation, play, resident_blocks


def kernel(stream, work, seconds):
    return Operation("kernel", stream, work=work, seconds=seconds - GAP["kernel"])


def test_kernels_share_the_card_and_a_small_one_runs_beside_others():
    def seconds(*operations):
        return play(list(operations), batches=1).seconds_per_batch

    join = Operation("record", 1, "event"), Operation("wait", 0, "event")
    assert seconds(kernel(1, 1, 1), kernel(0, 1, 1), *join) == pytest.approx(2, abs=1e-4)
    assert seconds(kernel(1, 0.001, 1), kernel(0, 0.999, 1), *join) == pytest.approx(1, abs=1e-4)
    assert seconds(kernel(1, 0.001, 1), *join, kernel(0, 0.001, 1)) == pytest.approx(2, abs=1e-4)


def test_batches_in_flight_hide_latency_and_copies_but_not_the_host():
    assert play([kernel(0, 0.001, 1)]).seconds_per_batch == pytest.approx(1 / 3, abs=1e-4)
    assert play([kernel(0, 0, 3e-6)] * 100).seconds_per_batch == pytest.approx(100 * HOST["kernel"], rel=0.01)
    copied = [Operation("up", 0, seconds=0.1), kernel(0, 1, 1)]
    assert play(copied, with_copies=True, serial=True).hidden_copy_share == 0
    assert play(copied, with_copies=True).hidden_copy_share > 0.7


@pytest.mark.parametrize(("registers", "block", "blocks"), [(32, 256, 8), (96, 256, 2), (96, 128, 5), (16, 32, 32)])
def test_occupancy(registers, block, blocks):
    assert resident_blocks(registers, block) == blocks
