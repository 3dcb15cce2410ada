import pytest
from hypothesis import given
from hypothesis import strategies as st

from bq import BqError
from bq.cluster.resources import Machine
from bq.cluster.serving.sizing import Sizing
from bq.serve.config import ServeConfig


@given(cpus=st.integers(1, 200), gpus=st.integers(0, 8), deployments=st.sampled_from([1, 3]))
def test_by_default_the_most_replicas_leave_room_for_a_swap(cpus, gpus, deployments):
    sizing = Sizing.of(ServeConfig(model="m"), Machine(cpus, gpus, 0), deployments)
    replicas = (sizing.max_replicas + 1) * deployments
    assert sizing.has_spare_room
    assert replicas * sizing.cpus <= cpus
    assert replicas * sizing.gpus <= gpus
    assert sizing.device == ("cuda" if gpus else "cpu")


def test_a_whole_gpu_leaves_no_room():
    assert not Sizing.of(ServeConfig(model="m", gpus=1), Machine(8, 1, 0), 1).has_spare_room


@pytest.mark.parametrize(("settings", "gpus"), [({"gpus": 0.5}, 0), ({"gpus": 0.5}, 1), ({"min_replicas": 9}, 0)])
def test_what_can_never_fit_is_refused(settings, gpus):
    with pytest.raises(BqError, match=f"2 CPUs, {gpus} GPUs .* take"):
        Sizing.of(ServeConfig(model="m", **settings), Machine(2, gpus, 0), 3)
