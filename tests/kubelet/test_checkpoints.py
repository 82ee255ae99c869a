import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shim.base.errors import FormatError
from shim.base.kubelet_files import CHECKPOINTS, CPU, DEVICES, MEMORY
from shim.base.limits import OBJECT_BYTES
from shim.kubelet.checkpoint_format import Parser, parse
from shim.model import holdings
from shim.model.checkpoints import merge
from shim.model.holdings import Block, Device, Holdings
from shim.sim import render
from tests.support.harness import RECORDINGS
from tests.support.nodes import corrected, listing, managers

REAL = RECORDINGS / "1.31.4/init-leftovers/kubelet"
OPENSHIFT = (
    b'{"policyName":"static","defaultCpuSet":"0,2-3,6-7","entries":{"0ad8f84d-2321-413f-8775-'
    b'201307c32252":{"init-myservice":"1,5","myapp-container":"4"}},"checksum":1986161931}'
)


def read(kind, document):
    return parse(kind, json.dumps(document).encode())


def state(entries, **more):
    return {"policyName": "static", "entries": entries, **more}


def devices(ids):
    entry = {"PodUID": "u", "ContainerName": "c", "ResourceName": "gpu", "DeviceIDs": ids}
    return {"Data": {"PodDeviceEntries": [entry]}}


def block(**changes):
    return state({"u": {"c": [{"numaAffinity": [1, 0], "type": "memory", "size": 5, **changes}]}})


def test_the_openshift_pod_holds_three_cpus_of_which_list_shows_one():
    names = {"namespace": "x", "name": "myapp"}
    pod = {
        "metadata": {**names, "uid": "0ad8f84d-2321-413f-8775-201307c32252"},
        "spec": {"initContainers": [{"name": "init-myservice"}]},
    }
    data = listing({**names, "containers": [{"name": "myapp-container", "cpu_ids": [4]}]})
    (entry,) = corrected(data, [pod], {CPU.path: OPENSHIFT}).entries
    assert [(name, held.cpus) for name, held in entry.containers] == [
        ("myapp-container", (4,)),
        ("init-myservice", (1, 5)),
    ]


@pytest.mark.parametrize(
    ("kind", "document", "held"),
    [
        (CPU, {"policyName": "none", "defaultCpuSet": ""}, None),
        (CPU, state({"container-id": "1-2"}), None),
        (CPU, state({"u": {"c": "1,4-5"}}, podEntries={"u": {}}), Holdings(cpus=(1, 4, 5))),
        (
            CPU,
            state({"u": {"c": "1"}}, data=json.dumps(state({"u": {"c": "2"}}))),
            Holdings(cpus=(2,)),
        ),
        (MEMORY, {"policyName": "None", "machineState": {}}, None),
        (MEMORY, block(), Holdings(memory=(Block("memory", 5, (0, 1)),))),
        (MEMORY, block(size=0), Holdings()),
        (DEVICES, {"Data": {"PodDeviceEntries": None}}, None),
        (DEVICES, devices(["a"]), Holdings(devices=(Device("gpu", "a", ()),))),
        (DEVICES, devices({"-1": ["a"]}), Holdings(devices=(Device("gpu", "a", ()),))),
        (
            DEVICES,
            devices({"0": ["a"], "1": ["a"]}),
            Holdings(devices=(Device("gpu", "a", (0,)), Device("gpu", "a", (1,)))),
        ),
    ],
)
def test_every_known_form_reads(kind, document, held):
    assert read(kind, document).containers == ({} if held is None else {"u": {"c": held}})


@pytest.mark.parametrize(
    ("kind", "document", "cause"),
    [
        (CPU, state({"u": {"c": "0-99999999999"}}), "limit of 8192 CPUs"),
        (CPU, state({"u": {f"c{n}": "0-8191" for n in range(9)}}), "limit of 65536 assigned"),
        (CPU, state({"u": {"c": "3-1"}}), "not a CPU or a range"),
        (CPU, state({"u": {"\ud800": "1"}}), "not readable JSON"),
        (CPU, state({}, padding="x" * OBJECT_BYTES), "limit of 8 MiB"),
        (CPU, state({}, data="{"), "not readable JSON"),
        (CPU, {"assignments": {}}, "missing required field `policyName`"),
        (MEMORY, block(size=-1), ">= 0 - at .*size"),
        (MEMORY, block(size=2**64), "at .*size"),
        (MEMORY, block(numaAffinity=[2**70]), "at .*numaAffinity"),
        (DEVICES, {"Data": {}}, "missing required field `PodDeviceEntries`"),
        (DEVICES, devices({"-2": ["a"]}), ">= -1 - at .*DeviceIDs"),
        (DEVICES, devices([""] * 100_001), "limit of 100000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(kind, document, cause):
    with pytest.raises(FormatError, match=cause):
        read(kind, document)


@pytest.mark.parametrize("kind", CHECKPOINTS, ids=lambda kind: kind.name)
def test_a_torn_or_bottomless_file_is_refused(kind):
    whole = (REAL / kind.path).read_bytes().rstrip()
    for data in (*(whole[:end] for end in range(0, len(whole), 7)), b"[" * 100_000):
        with pytest.raises(FormatError):
            parse(kind, data)


@settings(max_examples=300)
@given(st.sampled_from(CHECKPOINTS), st.data())
def test_a_changed_value_is_refused_or_fit_for_a_reply(kind, data):
    document = holder = json.loads((REAL / kind.path).read_bytes())
    while True:
        key = data.draw(st.sampled_from(list(holder) if type(holder) is dict else [0, -1]))
        if not (holder[key] and type(holder[key]) in (dict, list) and data.draw(st.integers(0, 5))):
            break
        holder = holder[key]
    holder[key] = data.draw(st.sampled_from([None, True, -1, 1.5, 2**80, "", "\udc00", [[]], {}]))
    with suppress(FormatError):
        for containers in read(kind, document).containers.values():
            for name, held in containers.items():
                assert holdings.from_message(holdings.as_container(name, held)) == held


@given(st.lists(managers(), min_size=2, max_size=4), st.data())
def test_reading_on_from_earlier_checkpoints_gives_what_a_fresh_start_does(nodes, data):
    parsers, merged = {file: Parser(file) for file in CHECKPOINTS}, None
    for earlier, node in pairwise([nodes[-1], *nodes]):
        for old, new in zip(earlier.pods, node.pods, strict=False):
            new.uid = old.uid  # The same pod, which now holds something else.
        node.pods += data.draw(st.sampled_from([[], earlier.pods[len(node.pods) :]]))
        files = render.checkpoints(node)
        merged = merge([parsers[f].parse(files[f.path]) for f in CHECKPOINTS], earlier=merged)
        fresh = merge(parse(file, files[file.path]) for file in CHECKPOINTS)
        assert merged.containers == fresh.containers
        for pod in (*earlier.pods, *node.pods):
            assert merged.held_by(pod.kubelet_uid) == fresh.held_by(pod.kubelet_uid)
