"""Each of the chart's alerts under promtool, on series that fire it and on series that do not."""

import subprocess

import pytest
import yaml

from tests.support.harness import ROOT

M = "podresources_shim_"
UP = 'up{job="infra/podresources-shim", node="n"}'
NODE = 'kube_node_info{node="n", os_image="Debian"}'
STARTED = 'process_start_time_seconds{node="n"}'
LAST_LIST = f'{M}last_list_timestamp_seconds{{node="n"}}'


def of(metric, labels=""):
    return f'{M}{metric}{{node="n", {labels}}}'


FAILED, CONFIRMED = (of("confirmations_total", f'result="{r}"') for r in ("failed", "confirmed"))
OK, UNAVAILABLE = (of("calls_total", f'method="List", code="{c}"') for c in ("OK", "UNAVAILABLE"))
SMT, CPU = (of("rejections_total", f'reason="{r}"') for r in ("SMTAlignmentError", "OutOfcpu"))
UNREADABLE = of("checkpoint_state", 'checkpoint="cpu", state="unreadable"')

# For each alert, what fires it at minute 30, and then what does not. There is a sample a minute.
CASES = {
    "Missing": (
        {NODE: "1x30"},
        {NODE: "1x30", UP: "1x30"},
        {NODE: "_x25 1x5"},
        {'kube_node_info{node="n", os_image="Windows Server 2022"}': "1x30"},
        {NODE: "1x30", 'kube_node_spec_taint{node="n", key="virtual-kubelet.io/provider"}': "1x30"},
    ),
    "Down": (
        {UP: "1x20 0x10"},
        {UP: "1x27 0x3"},
        {UP: "0x30", UP.replace("node", 'pod="new", node'): "1x30"},
    ),
    "NoClient": (
        {LAST_LIST: "600x30", STARTED: "0x30"},
        {LAST_LIST: "0+60x30", STARTED: "0x30"},
        {LAST_LIST: "0x30", STARTED: "1500x30"},
    ),
    "RejectionBurst": ({SMT: "0x27 3x3", CPU: "0x27 3x3"}, {SMT: "0x27 2x3"}, {SMT: "0x5 90x25"}),
    "NotFiltering": ({of("filtering"): "1x20 0x10"}, {of("filtering"): "1x27 0x3"}),
    "Unmatched": (
        {of("unmatched_seconds"): "0x23 0+60x7"},
        {of("unmatched_seconds"): "0x26 0+60x4"},
    ),
    "CacheStale": (
        {of("cache_age_seconds"): "0x25 60+60x5"},
        {of("cache_age_seconds"): "0x28 30x2"},
    ),
    "ConfirmationsFailing": (
        {FAILED: "0+1x30", CONFIRMED: "4x30"},
        {FAILED: "0+1x30", CONFIRMED: "0+1x30"},
    ),
    "KubeletErrors": ({OK: "0+1x30", UNAVAILABLE: "0+5x30"}, {OK: "0+5x30", UNAVAILABLE: "0+1x30"}),
    "CheckpointUnreadable": ({UNREADABLE: "0x20 1x10"}, {UNREADABLE: "0x27 1x3"}),
}
BOUND = of("extender_rejections_total", 'reason="TopologyAffinityError"')
STATELESS = of("extender_nodes_without_state")
REJECTING = of("extender_rejecting_nodes", 'reason="UnexpectedAdmissionError"')
OF_SCHEDULER = 'job="infra/podresources-shim-scheduler", node="n"'
EXTENDER, STOCK = (f'up{{{OF_SCHEDULER}, pod="a", endpoint="{p}"}}' for p in ("http", "https"))
LEADS, FOLLOWS = (f'leader_election_master_status{{{OF_SCHEDULER}, pod="{p}"}}' for p in "ab")
WITH_SCHEDULER = {
    "SchedulerDown": (
        {EXTENDER: "1x30", STOCK: "1x20 0x10"},
        {EXTENDER: "1x27 0x3", STOCK: "1x30"},
    ),
    "SchedulerHasNoLeader": (
        {LEADS: "1x15", FOLLOWS: "0x30"},
        {LEADS: "1x20 0x10", FOLLOWS: "0x21 1x9"},
    ),
    "NodesRejecting": ({REJECTING: "0x20 1x4 0 1x5"}, {REJECTING: "0x27 1 0x2"}),
    "BoundPodRejected": ({BOUND: "0x27 1x3"}, {BOUND: "0x5 1x25"}),
    "NodesWithoutState": ({STATELESS: "0x15 2x15"}, {STATELESS: "0x25 2x5"}),
}


def rules(*options):
    command = ["helm", "template", "podresources-shim", ROOT / "deploy/helm", "-n", "infra"]
    command += [
        "--set=alerts.enabled=true,podMonitor.enabled=true",
        "--kube-version=1.34.3",
        "--show-only=templates/alerts.yaml",
        *options,
    ]
    return yaml.safe_load(subprocess.check_output(command))["spec"]


def fires(directory, name, series, *options):
    (directory / "rules.yaml").write_text(yaml.safe_dump(rules(*options)))
    node = "" if name == "SchedulerHasNoLeader" else "n"
    firing = (
        f'count(ALERTS{{alertname="PodresourcesShim{name}", alertstate="firing", node=~"{node}"}})'
    )

    def count_is(number):
        expected = [{"labels": "{}", "value": number}] * number
        test = {
            "interval": "1m",
            "input_series": [{"series": s, "values": values} for s, values in series.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "30m", "exp_samples": expected}],
        }
        suite = {"rule_files": ["rules.yaml"], "evaluation_interval": "1m", "tests": [test]}
        (directory / "test.yaml").write_text(yaml.safe_dump(suite))
        return (
            subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=directory).returncode
            == 0
        )

    once, never = count_is(1), count_is(0)
    assert once != never
    return once


@pytest.mark.parametrize("name", CASES)
def test_each_alert_fires_when_it_should_and_only_then(tmp_path, name):
    assert [fires(tmp_path, name, series) for series in CASES[name]] == [True] + [False] * (
        len(CASES[name]) - 1
    )


@pytest.mark.parametrize("name", WITH_SCHEDULER)
def test_each_of_the_schedulers_alerts_fires_and_has_its_row(tmp_path, name):
    found = [
        fires(tmp_path, name, each, "--set=scheduler.enabled=true") for each in WITH_SCHEDULER[name]
    ]
    assert found == [True, False]
    assert f'id="podresourcesshim{name.lower()}"' in (ROOT / "docs/troubleshooting.md").read_text()


def test_with_a_node_selector_only_nodes_that_had_a_shim_miss_it(tmp_path):
    option = "--set=nodeSelector.numa=wanted"
    assert not fires(tmp_path, "Missing", {NODE: "1x30"}, option)
    assert fires(tmp_path, "Missing", {NODE: "1x30", UP: "1x5"}, option)


def test_each_alert_is_tested_has_its_severity_and_links_to_its_row():
    (group,) = rules("--set=alerts.severity.PodresourcesShimDown=critical")["groups"]
    assert [rule["alert"] for rule in group["rules"]] == [
        f"PodresourcesShim{name}" for name in CASES
    ]
    for rule in group["rules"]:
        page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        assert f'| <a id="{anchor}"></a>`{rule["alert"]}` |' in (ROOT / page).read_text()
        assert rule["labels"]["severity"] == ("critical" if anchor.endswith("down") else "warning")
