"""The search for zones, against the kubelet's way of trying every combination."""

from functools import reduce
from itertools import product
from operator import and_

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shim.admission.hints import Affinities, Budget, Requirement, ResourceHints, TopologyHint
from shim.admission.intersections import Intersections
from shim.admission.topology_manager import HintMerger, count_permutations
from shim.model.kubelet_config import Policy

ALL = 0b1111
MASKS = range(1, ALL + 1)
UNITS = st.dictionaries(st.sampled_from([1, 2, 4, 8, 3, 6, 12]), st.integers(0, 4), max_size=5)
AFFINITIES = st.builds(
    Affinities,
    st.sampled_from([ALL, ALL, ALL, 0b0011, 0b1100, 0b0111, 0b1000]),
    st.lists(st.builds(Requirement, st.integers(1, 6), UNITS), min_size=1, max_size=2),
)


def listed(alternatives):
    def has_enough(mask, amount, attached):
        return sum(size for zones, size in attached.items() if zones & mask) >= amount

    return [
        mask
        for mask in MASKS
        if any(
            mask & within == mask and all(has_enough(mask, *each) for each in requirements)
            for within, requirements in alternatives
        )
    ]


@st.composite
def providers(draw):
    alternatives = [
        each for each in draw(st.lists(AFFINITIES, min_size=1, max_size=2)) if each.exist
    ]
    narrowest = min((mask.bit_count() for mask in listed(alternatives)), default=4)
    size = draw(st.integers(max(1, narrowest - 1), narrowest))
    return ResourceHints(alternatives, size, draw(st.sampled_from([(), (), (0b0011, 0b1100)])))


def is_preferred(mask, hints):
    in_a_socket = any(not mask & ~zones for zones in hints.also_preferred)
    return in_a_socket or mask.bit_count() == hints.min_affinity_size


def exhaustively(everyone, policy, distances):
    def closeness(mask):
        zones = [zone for zone in range(4) if mask >> zone & 1]
        counts = distances and policy is not Policy.SINGLE_NUMA_NODE
        return sum(distances[a][b] for a in zones for b in zones) if counts else 0, mask

    lists = [listed(each.alternatives) for each in everyone]
    preferred = [
        mask
        for mask in MASKS
        if all(
            mask in masks and is_preferred(mask, each)
            for masks, each in zip(lists, everyone, strict=True)
        )
        and (policy is not Policy.SINGLE_NUMA_NODE or mask.bit_count() == 1)
    ]
    if preferred:
        return TopologyHint(
            min(preferred, key=lambda m: (m.bit_count(), closeness(m))), preferred=True
        )
    if policy is not Policy.BEST_EFFORT:
        return None
    lists = [masks for masks in lists if masks]
    goal = max((min(mask.bit_count() for mask in masks) for masks in lists), default=0)
    overlaps = {reduce(and_, masks, ALL) for masks in product(*lists)} - {0}

    def rank(mask):
        return mask.bit_count() > goal, abs(mask.bit_count() - goal), closeness(mask)

    return TopologyHint(min(overlaps, key=rank, default=ALL), preferred=False)


DISTANCES = st.none() | st.lists(
    st.lists(st.integers(10, 13), min_size=4, max_size=4), min_size=4, max_size=4
)


@settings(max_examples=600)
@given(st.lists(providers(), min_size=1, max_size=3), st.sampled_from([*Policy][:3]), DISTANCES)
def test_the_search_finds_what_trying_everything_would(everyone, policy, distances):
    found = HintMerger(policy, ALL, Budget(), distances).merge(everyone)
    assert found == exhaustively(everyone, policy, distances)


@settings(max_examples=200)
@given(st.lists(AFFINITIES.filter(lambda each: each.exist), min_size=2, max_size=3))
def test_intersections_have_just_what_some_permutation_gives(resources):
    merged = {reduce(and_, masks) for masks in product(*(listed([each]) for each in resources))}
    found = Intersections(resources)
    assert {mask for mask in MASKS if found.has(mask, Budget())} == merged - {0}


@pytest.mark.parametrize(
    ("zones", "policy", "permutations"),
    [
        (8, Policy.RESTRICTED, 255**3),
        (8, Policy.SINGLE_NUMA_NODE, 256),
        (8, Policy.NONE, 0),
        (34, Policy.SINGLE_NUMA_NODE, 2**34),
        (34, Policy.BEST_EFFORT, 2 ** (3 * 33)),
    ],
)
def test_the_kubelets_work_grows_with_the_hints_of_every_resource(zones, policy, permutations):
    any_zone = Affinities(2**zones - 1, [Requirement(1, {1 << zone: 1 for zone in range(zones)})])
    assert count_permutations([ResourceHints([any_zone], 1)] * 3, policy) == permutations
