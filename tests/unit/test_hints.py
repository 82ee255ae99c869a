"""The search for zones, against the kubelet's way of trying every combination."""

from functools import reduce
from itertools import product
from operator import and_

from hypothesis import given, settings
from hypothesis import strategies as st

from shim.core.admission.config import Policy
from shim.core.admission.hints import Affinities, Requirement, ResourceHints, TopologyHint
from shim.core.admission.topology_manager import merge

ALL = 0b1111
MASKS = range(1, ALL + 1)
UNITS = st.dictionaries(st.sampled_from([1, 2, 4, 8, 3, 6, 12]), st.integers(0, 4), max_size=5)
AFFINITIES = st.builds(
    Affinities,
    st.sampled_from([ALL, ALL, ALL, 0b0011, 0b1100, 0b0111, 0b1000]),
    st.lists(st.builds(Requirement, st.integers(1, 6), UNITS), min_size=1, max_size=2),
)


def listed(alternatives):
    return [m for m in MASKS if any(m & ~f.within == 0 and f.is_met_by(m) for f in alternatives)]


@st.composite
def providers(draw):
    alternatives = [
        each for each in draw(st.lists(AFFINITIES, min_size=1, max_size=2)) if each.exist
    ]
    narrowest = min((mask.bit_count() for mask in listed(alternatives)), default=4)
    return ResourceHints(alternatives, draw(st.integers(max(1, narrowest - 1), narrowest)))


def exhaustively(everyone, policy):
    lists = [listed(each.alternatives) for each in everyone]
    preferred = [
        mask
        for mask in MASKS
        if all(
            mask in masks and mask.bit_count() == each.min_affinity_size
            for masks, each in zip(lists, everyone, strict=True)
        )
        and (policy is not Policy.SINGLE_NUMA_NODE or mask.bit_count() == 1)
    ]
    if preferred or policy is not Policy.BEST_EFFORT:
        return TopologyHint(min(preferred), preferred=True) if preferred else None
    lists = [masks for masks in lists if masks]
    goal = max((min(mask.bit_count() for mask in masks) for masks in lists), default=0)
    overlaps = {reduce(and_, masks, ALL) for masks in product(*lists)} - {0}

    def rank(mask):
        return mask.bit_count() > goal, abs(mask.bit_count() - goal), mask

    return TopologyHint(min(overlaps, key=rank, default=ALL), preferred=False)


@settings(max_examples=600)
@given(st.lists(providers(), min_size=1, max_size=3), st.sampled_from([*Policy][:3]))
def test_the_search_finds_what_trying_everything_would(everyone, policy):
    assert merge(everyone, policy, ALL) == exhaustively(everyone, policy)
