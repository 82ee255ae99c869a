from shim.core.cache import MAX_DELETED, PodCache
from shim.core.pods import Pod, PodKey

KEY = PodKey("x", "a")
DEAD, LIVE = Pod(KEY, "old", "Succeeded"), Pod(KEY, "new", "Running")


def test_a_deleted_pod_is_remembered_for_as_long_as_the_kubelet_lists_it():
    cache = PodCache()
    cache.delete(DEAD, now=0)
    cache.sweep([], now=1)
    cache.sweep([KEY], now=1000)
    assert cache.terminated == {KEY: DEAD}
    cache.sweep([], now=1000)
    assert cache.terminated == cache.pods == {}


def test_a_namesake_ends_that_memory():
    cache = PodCache()
    cache.delete(DEAD, now=0)
    cache.put(LIVE)
    cache.sweep([], now=1000)
    assert (cache.terminated, cache.pods) == ({}, {KEY: LIVE})


def test_neither_a_live_pod_nor_a_mirror_is_remembered():
    for pod in (LIVE, Pod(KEY, "u", "Failed", config_hash="hash")):
        cache = PodCache()
        cache.put(pod)
        cache.delete(pod, now=0)
        assert cache.terminated == cache.pods == {}


def test_a_relist_reports_what_changed_and_remembers_the_dead_that_went():
    cache, other = PodCache(), Pod(PodKey("x", "b"), "b", "Running")
    cache.replace({KEY: DEAD, other.key: other}, now=0)
    assert cache.replace({other.key: other}, now=0) == [KEY]
    assert cache.replace({other.key: other}, now=0) == []
    assert cache.terminated == {KEY: DEAD}


def test_the_memory_is_bounded_when_nobody_calls():
    cache = PodCache()
    for number in range(MAX_DELETED + 10):
        cache.delete(Pod(PodKey("x", str(number)), "u", "Failed"), now=0)
    assert len(cache.pods) == len(cache.terminated) == MAX_DELETED
    assert PodKey("x", "0") not in cache.pods
