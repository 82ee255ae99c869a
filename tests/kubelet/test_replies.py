"""A decision is applied to any reply that equals its own, so only order may be overlooked."""

from dataclasses import replace
from itertools import islice, permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.corrections.decision import Options, decide
from shim.kubelet.replies import ReplyReader, parse_reply
from shim.model.checkpoints import Checkpoints
from shim.model.state import NodeState
from shim.sim import render
from tests.support.nodes import inspect, listing, managers

UNKNOWN_FIELD = b"\xfa\x06\x03new"


def entry(*containers, name="a", **pod_level):
    return {"namespace": "x", "name": name, "containers": containers, **pod_level}


def gpus(*ids):
    return {"devices": [{"resource_name": "gpu", "device_ids": [each]} for each in ids]}


def cpus(*ids):
    return {"cpu_ids": ids}


def with_unknown_field(message):
    raw = v1.PodResources(**message).SerializeToString() + UNKNOWN_FIELD
    return Envelope(pod_resources=[raw]).SerializeToString()


A, B = entry(cpus(2, 1)), entry(name="b")


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        (listing(A, B), listing(B, A), True),
        (listing(A), listing(entry(cpus(1, 2))), True),
        (listing(entry(cpus(3, 1, 2))), listing(entry(cpus(2, 3, 1))), True),
        (listing(entry(gpus("b", "a"))), listing(entry(gpus("a", "b"))), True),
        (listing(entry(**cpus(2, 1))), listing(entry(**cpus(1, 2))), True),
        (listing(A), listing(entry(cpus(1, 3))), False),
        (listing(A), listing(entry(cpus(1, 2, 2))), False),
        (listing(A), listing(A, B), False),
        (listing(A), listing(A, A), False),
        (listing(A, A, B), listing(A, B, B), False),
        (listing(entry(cpus(1), cpus(2))), listing(entry(cpus(2), cpus(1))), False),
        (listing(A), with_unknown_field(A), False),
    ],
    ids=range(12),
)
def test_only_order_is_overlooked(first, second, equal):
    reader = ReplyReader()
    assert (reader.read(first) == reader.read(second)) is equal
    for each in (first, second):
        assert b"".join(reader.read(each).parts({}, [])) == each


def test_a_reader_that_has_let_go_of_old_orders_still_knows_the_entry():
    reader = ReplyReader()
    first = reader.read(listing(entry(cpus(*range(8, 0, -1)))))
    for order in islice(permutations(range(1, 9)), 1, 10_000):
        assert reader.read(listing(entry(cpus(*order)))) == first


def test_two_entries_that_are_alike_each_get_their_own_share_of_split_memory():
    zones = {"nodes": [{"ID": 0}, {"ID": 1}]}
    twin = entry({"memory": [{"memory_type": "memory", "size": 10, "topology": zones}]})
    saved = Checkpoints(reserved={(0, "memory"): 10, (1, "memory"): 10})
    state = NodeState(parse_reply(listing(twin, twin)), checkpoints=saved)
    served = parse_reply(decide(state, Options(split_memory=True)).for_holders.encode())
    assert [each.holdings.zones({}) for each in served.entries] == [(0,), (1,)]


@given(managers(zones=((0,), (1,), (0, 1))), st.sampled_from(["off", "dedicated"]), st.randoms())
def test_an_earlier_decision_serves_what_a_new_one_would(node, match, random):
    def listed(pods):
        entries = [render.entry(pod) for pod in pods]
        for container in (each for pod in entries for each in pod.containers):
            container.cpu_ids[:] = random.sample(sorted(container.cpu_ids), len(container.cpu_ids))
            container.devices.sort(key=lambda _: random.random())
        return listing(*entries)

    def contents(data):
        return [(each.key, each.containers) for each in parse_reply(data).entries]

    first, second = listed(node.listed), listed(random.sample(node.listed, len(node.listed)))
    objects = [render.pod_object(pod, "node") for pod in node.listed]
    state = inspect(second, objects, render.checkpoints(node)).state
    reader, options = ReplyReader(), Options.named("omit", match, split_memory=True)
    earlier, later = (replace(state, reply=reader.read(data)) for data in (first, second))
    assert earlier == later
    reused = decide(earlier, options).for_exporters.encode(later.reply)
    assert contents(reused) == contents(decide(state, options).for_exporters.encode())
