import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.base.errors import FormatError
from shim.base.modes import Mode
from shim.corrections import terminated
from shim.corrections.outcome import Status
from shim.kube import pods
from shim.kubelet.replies import ReplyReader, parse_reply
from shim.model.pods import Pod, PodKey
from tests.support.nodes import corrected, inspect, listing

KEYS = st.tuples(st.sampled_from(["x", "y"]), st.sampled_from(["a", "b", "c"]))
RUNNING, WAITING, ENDED = ({"state": {it: {}}} for it in ("running", "waiting", "terminated"))
DEAD = [
    {"phase": "Succeeded"},
    {"phase": "Succeeded", "containerStatuses": [ENDED], "initContainerStatuses": [ENDED]},
    {"phase": "Failed", "reason": "OutOfcpu"},
    {"phase": "Failed", "reason": "Evicted", "containerStatuses": [WAITING, ENDED]},
]
ALIVE = [
    {"phase": "Pending"},
    {"phase": "Running", "reason": "Completed", "containerStatuses": [ENDED]},
    {"phase": "Running", "reason": "Evicted", "containerStatuses": [RUNNING]},
    {"phase": "Unknown", "containerStatuses": [ENDED]},
    {"phase": "failed"},
    {"phase": "Failed", "containerStatuses": [ENDED, RUNNING]},
    {"phase": "Succeeded", "containerStatuses": [ENDED], "initContainerStatuses": [RUNNING]},
]
STATUS = st.sampled_from(DEAD) | st.sampled_from(ALIVE)
UNKNOWN_FIELD = st.just(b"") | st.binary(max_size=8).map(lambda b: bytes([0x7A, len(b)]) + b)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def pod_object(status, key=("x", "a"), **metadata):
    names = {"namespace": key[0], "name": key[1], "uid": "u"}
    return {"metadata": names | metadata, "status": status}


def raw_entry(key, cpus, unknown):
    """With its fields out of order, so that encoding it again would show."""
    container = v1.ContainerResources(name="app", cpu_ids=cpus)
    parts = ({"containers": [container]}, {"namespace": key[0]}, {"name": key[1]})
    return unknown + b"".join(v1.PodResources(**part).SerializeToString() for part in parts)


def parse_pod(document):
    return pods.parse_pod(json.dumps(document).encode())


@given(
    st.lists(st.tuples(KEYS, st.lists(st.integers(0, 300), max_size=3), UNKNOWN_FIELD), max_size=6),
    st.dictionaries(KEYS, STATUS),
    st.sampled_from([None, "2026-01-01T00:00:00Z"]),
    UNKNOWN_FIELD,
)
def test_only_the_dead_go_and_the_rest_keep_bytes_and_order(entries, statuses, deleted, unknown):
    keys = [key for key, *_ in entries]
    raws = [raw_entry(*each) for each in entries]
    data = Envelope(pod_resources=raws).SerializeToString() + unknown
    known = [pod_object(status, key, deletionTimestamp=deleted) for key, status in statuses.items()]
    stays = [keys.count(key) > 1 or statuses.get(key) not in DEAD for key in keys]

    kept = [raw for raw, keep in zip(raws, stays, strict=True) if keep]
    assert (
        corrected(data, known).encode()
        == Envelope(pod_resources=kept).SerializeToString() + unknown
    )
    assert corrected(data, known, mode=Mode.KEEP).encode() == data

    emptied = Envelope.FromString(corrected(data, known, mode=Mode.EMPTY).encode()).pod_resources
    for raw, new, key, keep in zip(raws, emptied, keys, stays, strict=True):
        bare = v1.PodResources(namespace=key[0], name=key[1], containers=[{"name": "app"}])
        assert new == (raw if keep else bare.SerializeToString())


@given(st.sampled_from(["containerStatuses", "initContainerStatuses"]), JSON)
def test_a_status_of_any_shape_reads_and_an_unreadable_one_is_live(field, value):
    pod = parse_pod(pod_object({"phase": "Failed", field: value}))
    readable = value is None or (type(value) is list and all(type(v) is dict for v in value))
    assert pod.terminated == readable


@given(STATUS, st.booleans())
def test_a_pod_reads_back_the_same_from_a_snapshot(status, mirror):
    annotations = {"kubernetes.io/config.mirror": "hash"} if mirror else {}
    pod = parse_pod(pod_object(status, annotations=annotations))
    assert list(pods.parse_list(pods.encode_list({pod.key: pod})).pods) == [pod]


def test_a_config_hash_alone_does_not_make_a_mirror():
    pod = parse_pod(pod_object({}, annotations={"kubernetes.io/config.hash": "victim"}))
    assert (pod.mirror, pod.kubelet_uid) == (False, "u")


@pytest.mark.parametrize(
    ("mirror", "current", "confirmed"),
    [
        (False, None, True),
        (True, None, False),
        (True, "Failed", True),
        (False, "Succeeded", True),
        (False, "Pending", False),
        (False, "Running", False),
    ],
)
def test_what_confirms_a_pods_end(mirror, current, confirmed):
    key = PodKey("x", "a")
    pod = Pod(key, "old", "Failed", config_hash="hash" if mirror else None)
    assert terminated.confirms(pod, current and Pod(key, "new", current)) is confirmed


def test_an_edited_static_pod_is_not_taken_for_its_dead_mirror():
    mirror = pod_object({"phase": "Failed"}, annotations={"kubernetes.io/config.mirror": "old"})
    data = listing({"namespace": "x", "name": "a", "containers": [{"cpu_ids": [1]}]})

    def dead(uid):
        state = b'{"policyName": "static", "entries": {"%b": {"app": "1"}}}' % uid
        return len(
            inspect(data, [mirror], {"cpu_manager_state": state}).decision.listed_as(
                Status.TERMINATED
            )
        )

    assert (dead(b"old"), dead(b"new")) == (1, 0)


@pytest.mark.parametrize("data", [b"\xff", b"\x0a\x05ab", b"\x0a\x01\xff", b"\x0a\x03\x0a\x01\xff"])
def test_bytes_that_do_not_parse_are_never_an_empty_list(data):
    for read in (parse_reply, ReplyReader().read):
        with pytest.raises(FormatError):
            read(data)
