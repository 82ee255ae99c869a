from dataclasses import replace

import pytest

from shim.base import limits
from shim.base.errors import FormatError
from shim.model.cache import PodCache
from shim.model.pods import Pod, PodKey

KEY = PodKey("x", "a")
DEAD, LIVE = Pod(KEY, "old", "Succeeded"), Pod(KEY, "new", "Running")
REMEMBERED = replace(DEAD, deleted=True)


def test_a_deleted_pod_is_remembered_for_as_long_as_the_kubelet_lists_it():
    cache = PodCache()
    cache.delete(DEAD, now=0)
    cache.sweep([], now=1)
    cache.sweep([KEY], now=1000)
    assert cache.pods == {KEY: REMEMBERED}
    cache.sweep([], now=1000)
    assert cache.pods == {}


def test_a_successor_replaces_a_remembered_deleted_pod():
    cache = PodCache()
    cache.delete(DEAD, now=0)
    cache.put(LIVE)
    cache.sweep([], now=1000)
    assert cache.pods == {KEY: LIVE}


def test_neither_a_live_pod_nor_an_ended_mirror_is_remembered():
    for pod in (LIVE, Pod(KEY, "u", "Failed", config_hash="hash")):
        cache = PodCache()
        cache.put(pod)
        cache.delete(pod, now=0)
        assert cache.pods == {}


def test_a_relist_reports_what_changed_and_remembers_the_dead_that_went():
    cache, other = PodCache(), Pod(PodKey("x", "b"), "b", "Running")
    cache.replace({KEY: DEAD, other.key: other}, now=0)
    assert cache.replace({other.key: other}, now=0) == [KEY]
    assert cache.replace({other.key: other}, now=0) == []
    assert cache.pods == {KEY: REMEMBERED, other.key: other}


def test_the_pods_of_a_moment_do_not_change_afterwards():
    cache = PodCache()
    cache.put(DEAD)
    before = cache.pods
    cache.put(LIVE)
    assert (before, cache.pods) == ({KEY: DEAD}, {KEY: LIVE})


def test_past_the_limit_the_deleted_make_room_and_then_pods_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "PODS", 3)
    cache = PodCache()
    for name in "abcde":
        cache.delete(Pod(PodKey("x", name), "u", "Failed"), now=0)
    assert [key.name for key in cache.pods] == list("cde")
    for name in "fgh":
        cache.put(Pod(PodKey("x", name), "u", "Running"))
    with pytest.raises(FormatError, match="limit of 3 pods"):
        cache.put(LIVE)


def test_each_rejected_pod_is_counted_once_under_a_known_reason():
    cache, rejected = PodCache(), Pod(KEY, "u", "Failed", rejection="OutOfexample.com/vf")
    for pod in (rejected, replace(rejected, deleting=True), replace(rejected, uid="next")):
        cache.put(pod)
    cache.delete(rejected, now=0)
    assert {reason: n for reason, n in cache.rejections.items() if n} == {"OutOf": 2}


def test_a_pod_that_a_relist_lacks_is_remembered_from_then_on_for_the_calls_under_way():
    cache = PodCache()
    cache.put(DEAD)
    cache.replace({}, now=1000)
    cache.sweep([], now=1001)
    assert cache.pods == {KEY: REMEMBERED}


def test_a_rejection_is_reported_once_for_each_uid():
    cache, reported = PodCache(), []
    cache.on_rejection = lambda pod: reported.append((pod.uid, pod.deleting))
    rejected = Pod(KEY, "u", "Failed", rejection="OutOfcpu")
    for pod in (rejected, replace(rejected, deleting=True), replace(rejected, uid="next")):
        cache.put(pod)
    assert reported == [("u", False), ("next", False)]
