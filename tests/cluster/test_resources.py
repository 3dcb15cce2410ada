import pytest
from hypothesis import given
from hypothesis import strategies as st

from bq import BqError
from bq.cluster.resources import GIB, Machine, Placement, place
from bq.config import ScaleConfig


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (Machine(2, 0, 24 * GIB), Placement(3, 1, 0.66, 0)),
        (Machine(8, 0, 8 * GIB), Placement(1, 1, 8, 0)),
        (Machine(16, 1, 64 * GIB), Placement(1, 1, 1, 1)),
        (Machine(64, 8, 512 * GIB), Placement(3, 2, 1, 1)),
    ],
)
def test_three_views_share_the_machine_or_queue(machine, expected):
    assert place(ScaleConfig(), machine, runs=3, memory=4 * GIB) == expected


@given(cpus=st.integers(1, 64), gpus=st.integers(0, 9), workers=st.sampled_from(["auto", 1]), runs=st.integers(1, 4))
def test_a_placement_never_asks_for_more_than_there_is(cpus, gpus, workers, runs):
    placement = place(ScaleConfig(workers=workers), Machine(cpus, gpus, 64 * GIB), runs, GIB)
    together = placement.concurrent * placement.workers
    assert 0 < together * placement.cpus <= cpus
    assert together * placement.gpus <= gpus


@pytest.mark.parametrize(
    ("machine", "message"),
    [(Machine(8, 2, 64 * GIB), "is 4, each needs a GPU, and there are 2"), (Machine(8, 0, 8 * GIB), "16.0 GiB")],
)
def test_what_can_never_fit_is_refused(machine, message):
    with pytest.raises(BqError, match=message):
        place(ScaleConfig(workers=4), machine, runs=1, memory=4 * GIB)
