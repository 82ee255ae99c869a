"""The choice of victims, against kube-scheduler's loop of one reprieve at a time."""

from hypothesis import given
from hypothesis import strategies as st

from shim.admission import victims

holders = st.lists(st.tuples(st.integers(0, 1), st.integers(1, 3)), max_size=12)


@given(holders, st.integers(1, 8))
def test_the_victims_are_those_that_one_reprieve_at_a_time_leaves(held, wanted):
    """Each holder has a zone and an amount, and the pod wants that much freed in one zone."""

    def fits_without(gone):
        return any(sum(held[n][1] for n in gone if held[n][0] == z) >= wanted for z in (0, 1))

    expected = everyone = list(range(len(held)))
    for number in everyone:
        if fits_without(others := [n for n in expected if n != number]):
            expected = others
    assert victims.select(everyone, fits_without) == (expected if fits_without(everyone) else None)


def test_a_victim_that_a_later_reprieve_makes_needless_is_spared():
    enough = [{*"abc"}, {*"ac"}, {"c"}, {*"ab"}, {"b"}]
    assert victims.select("abc", lambda gone: {*gone} in enough) == ["c"]
