"""The measure of the project, on generated nodes."""

import json
from dataclasses import replace

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shim.api import v1_pb2 as v1
from shim.base.modes import InformerMode, Mode
from shim.corrections import allocatable
from shim.corrections.decision import Options, decide
from shim.model import holdings
from shim.sim import render
from shim.sim.managers import MI, ZONES, Container, Managers, Pod
from tests.support import exporter
from tests.support.nodes import corrected, inspect, listing, managers, served

ANY_ZONES = ((0,), (1,), (0, 1), (0, 1))


def assert_exact(node, pods):
    computed = exporter.free(render.allocatable(node), pods, node.cpus)
    node.collect()
    assert computed == {zone: node.free(zone) for zone in ZONES}


@settings(max_examples=200)
@given(managers(), st.booleans(), st.sampled_from([Mode.OMIT, Mode.EMPTY]))
def test_an_exporter_computes_what_the_kubelet_would_admit(node, sidecars, mode):
    assert_exact(node, served(node, sidecars=sidecars, mode=mode))


@settings(max_examples=200)
@given(managers(ANY_ZONES), st.booleans())
def test_an_exporter_is_exact_with_blocks_over_both_zones_once_they_are_split(node, sidecars):
    assert_exact(node, served(node, sidecars=sidecars, split=True))


@given(managers(ANY_ZONES))
def test_the_parts_of_a_block_add_up_to_it(node):
    def totals(pods):
        return {
            (pod.name, each.name, block.memory_type): sum(
                part.size for part in each.memory if part.memory_type == block.memory_type
            )
            for pod in pods
            for each in pod.containers
            for block in each.memory
        }

    assert totals(served(node, split=True)) == totals(served(node))


@given(managers(ANY_ZONES), st.booleans())
def test_no_id_is_listed_twice_and_no_pod_is_invented(node, sidecars):
    pods = served(node, sidecars=sidecars)
    containers = [each for pod in pods for each in pod.containers]
    ids = [cpu for each in containers for cpu in each.cpu_ids]
    ids += [id_ for each in containers for group in each.devices for id_ in group.device_ids]
    assert len(ids) == len(set(ids))
    assert {pod.name for pod in pods} <= {pod.name for pod in node.listed}


def one_pod(*containers, **more):
    node, pod = Managers(), Pod("p", containers, **more)
    node.admit(pod)
    return node, pod


def test_what_the_pod_lists_at_its_own_level_is_not_added():
    init = Container("init", cpus=4, memory=8 * MI, role="init")
    node, pod = one_pod(init, Container(cpus=1, memory=MI))
    entry = render.entry(pod)
    entry.cpu_ids.extend([1, 2, 3])
    entry.memory.add(memory_type="memory", size=8 * MI)
    correction = corrected(listing(entry), [render.pod_object(pod, "n")], render.checkpoints(node))
    added = correction.entries[0].message().containers[-1]
    assert added == v1.ContainerResources(name="init", cpu_ids=[4])


def test_what_another_uid_of_the_same_name_held_is_not_added():
    node, pod = one_pod(Container("init", cpus=4, role="init"), Container(cpus=1))
    files = render.checkpoints(node)
    pod.uid, pod.grants["app"].cpus = "another", [7]
    data = listing(render.entry(pod))
    assert corrected(data, [render.pod_object(pod, "n")], files).encode() == data


@settings(max_examples=200)
@given(managers(), st.booleans())
def test_with_no_word_from_the_api_server_a_listed_holding_gives_its_pod_away(node, sidecars):
    node.collect()
    entries = [render.entry(pod, sidecars=sidecars) for pod in node.pods]
    assume(all(any(c.cpu_ids or c.devices or c.memory for c in e.containers) for e in entries))
    data = corrected(listing(*entries), [], render.checkpoints(node)).encode()
    assert_exact(node, v1.ListPodResourcesResponse.FromString(data).pod_resources)


def test_a_block_that_the_checkpoints_do_not_cover_yet_stays_whole():
    node, pod = one_pod(Container(memory=2200 * MI), zones=(0, 1))
    data, files = listing(render.entry(pod)), render.checkpoints(node)
    assert corrected(data, [], files, split=True).encode() != data
    state = json.loads(files["memory_manager_state"])
    state["machineState"]["1"]["memoryMap"]["memory"]["reserved"] = 0
    files["memory_manager_state"] = json.dumps(state).encode()
    assert corrected(data, [], files, split=True).encode() == data


def test_a_checkpoint_that_is_a_step_behind_adds_no_id_of_another_pod():
    node, pod = one_pod(Container("init", cpus=4, role="init"), Container(cpus=1))
    known = [render.pod_object(pod, "n")]

    def added(*others):
        data = listing(render.entry(pod), *others)
        correction = corrected(data, known, render.checkpoints(node))
        return correction.entries[0].containers[-1][1].cpus

    assert added() == (2, 3, 4)
    assert added({"name": "other", "containers": [{"cpu_ids": [3]}]}) == (2, 4)
    assert added() == (2, 3, 4)
    pod.grants["init"].cpus.append(5)
    assert added() == (2, 3, 4, 5)


def exporters_decision(node, objects, known_devices, mode, lists_terminated):
    listed = [render.entry(pod) for pod in node.listed if lists_terminated or not pod.ended]
    state = replace(
        inspect(listing(*listed), objects, render.checkpoints(node)).state,
        allocatable=holdings.from_message(render.allocatable(node)),
        known_devices=known_devices,
        topology={cpu: zone for zone in ZONES for cpu in node.cpus[zone]},
        fingerprint_method="all",
    )
    return decide(state, Options(split_memory=True, match_scheduler=mode))


UNHEALTHY = st.sets(st.sampled_from([f"vf{number}" for number in range(8)]), max_size=4)


@settings(max_examples=300)
@given(
    managers(ANY_ZONES),
    st.sampled_from(InformerMode),
    st.booleans(),
    st.lists(UNHEALTHY, max_size=3),
    st.data(),
)
def test_both_exporters_are_exact_and_match_whenever_they_read_allocatable(
    node, mode, lists_terminated, failures, data
):
    node.listed.append(Pod("shim", (Container(),), phase="Running"))
    objects = [render.pod_object(pod, "node") for pod in node.listed]
    known, offers = (), []
    for node.unhealthy in [set(), *failures]:
        decision = exporters_decision(node, objects, known, mode, lists_terminated)
        known = decision.devices.known
        offers.append(render.allocatable(node))
        allocatable.correct(offers[-1], decision, [])
    offer = data.draw(st.sampled_from(offers))
    pods = v1.ListPodResourcesResponse.FromString(decision.for_exporters.encode()).pod_resources

    assert exporter.fingerprinted(pods, "all") == exporter.schedulers(objects, mode, "all")
    node.collect()
    expected = {zone: node.free(zone) for zone in ZONES}
    assert exporter.free(offer, pods, node.cpus) == expected
    for whole in (all, any):
        assert exporter.free_by_nfd(offer, pods, node.cpus, objects, whole=whole) == expected


def test_a_plugin_that_gives_its_devices_new_ids_makes_none_unavailable():
    node = Managers()
    node.listed = [Pod("shim", (Container(),), phase="Running")]
    objects = [render.pod_object(pod, "node") for pod in node.listed]
    before = exporters_decision(node, objects, (), InformerMode.SHARED, True)
    node.devices[0] = ["a", "b", "c"]
    after = exporters_decision(node, objects, before.devices.known, InformerMode.SHARED, True)
    pods = v1.ListPodResourcesResponse.FromString(after.for_exporters.encode()).pod_resources
    first_offer = render.allocatable(Managers())
    assert exporter.free(first_offer, pods, node.cpus)[0]["example.com/vf"] == 3
