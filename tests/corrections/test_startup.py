import pytest

from shim.api import v1_pb2 as v1
from shim.corrections.startup import unregistered_resources
from shim.model.checkpoints import Checkpoints

SAVED = Checkpoints(
    registered_resources=frozenset(["a.io/gpu"]), aligns={"cpu": True, "memory": False}
)
GPU = [{"resource_name": "a.io/gpu"}]


@pytest.mark.parametrize(
    ("offered", "awaited"),
    [
        ({}, ["a.io/gpu", "cpu"]),
        ({"cpu_ids": [1]}, ["a.io/gpu"]),
        ({"devices": GPU}, ["cpu"]),
        ({"cpu_ids": [1], "devices": GPU}, []),
    ],
)
def test_what_the_checkpoints_have_and_allocatable_lacks_is_awaited(offered, awaited):
    assert unregistered_resources(v1.AllocatableResourcesResponse(**offered), SAVED) == awaited
