"""Text that people and machines write: units, flags, proxies; and the back-off's spread."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.base.text import printable
from shim.kube import documents
from shim.kube.backoff import Backoff
from shim.kube.credentials import proxy_for
from shim.model import units
from shim.program import values
from shim.program.flags import resolve


@given(st.sets(st.integers(0, 40)))
def test_cpu_lists_read_back(cpus):
    assert units.parse_cpus(units.format_cpus(cpus)) == tuple(sorted(cpus))


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0"), (1000, "1000"), (2**30, "1Gi"), (1245 * 2**20 + 5, "1245Mi"), (3 * 2**19, "1536Ki")],
)
def test_sizes_are_written_in_kubernetes_units(size, text):
    assert units.format_bytes(size) == text


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (documents.quantity, "1.5Gi", 3 * 2**29),
        (documents.quantity, "4G", 4 * 10**9),
        (documents.quantity, "129e6", 129_000_000),
        (values.duration, "500ms", 0.5),
        (values.duration, "1h1m1.5s", 3661.5),
        (values.duration, "0", 0),
        (values.mode, "660", 0o660),
        (values.group, "root", 0),
        (values.host_port, "[::1]:80", ("::1", 80)),
        (values.host_port, ":9440", ("", 9440)),
        (values.switch, "True", True),
    ],
)
def test_values_read(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize("text", ["", "5", "-1s", "1e9s", "nan", "5 m", "1s\n"])
def test_a_bad_duration_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="such as 500ms"):
        values.duration(text)


def test_a_flag_comes_before_its_variable_and_that_before_node_name():
    environ = {"NODE_NAME": "c", "PODRESOURCES_SHIM_NODE_NAME": "b"}
    assert resolve({"node_name": "a"}, environ).node_name == "a"
    assert resolve({}, environ).node_name == "b"
    assert resolve({}, environ | {"PODRESOURCES_SHIM_NODE_NAME": ""}).node_name == "c"


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()


@pytest.mark.parametrize(
    ("host", "direct"),
    [("192.0.2.1", True), ("127.0.0.1", True), ("api.internal", True), ("198.51.100.1", False)],
)
def test_no_proxy_understands_cidr_ranges(monkeypatch, host, direct):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", ".internal, 192.0.2.0/24")
    assert proxy_for("https", host) == (None if direct else "http://127.0.0.1:3128")


def test_five_thousand_nodes_do_not_retry_in_step():
    nodes = [Backoff(1, 30) for _ in range(5000)]
    for ceiling in (1, 2, 4, 8, 16, 30, 30):
        delays = [node.next() for node in nodes]
        assert ceiling / 4 <= min(delays) < ceiling / 3
        assert 0.9 * ceiling < max(delays) <= ceiling
    nodes[0].reset()
    assert 7 < nodes[0].next(at_least=7) <= 8
