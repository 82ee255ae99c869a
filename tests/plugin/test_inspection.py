"""zones, pods and doctor, on recordings and on a live simulated node."""

import json
import os
import pty
import signal

import pytest

from shim.sim.managers import MI, Container, Pod
from tests.support import exporter
from tests.support.harness import (
    COMMAND,
    RECORDINGS,
    SITUATIONS,
    arguments,
    command,
    forbid_look_ups,
    pod,
    process,
    running,
    truth,
)

HOSTILE = "a\x1b[2J\x9b\n[red]\u202e" + "x" * 200


def free_by_zone(document):
    free = {}
    for row in document["zones"]:
        free.setdefault(str(row["zone"]), {})[row["resource"]] = row["free"]
    return free


@pytest.fixture
def on_recording(in_process):
    def run(situation, *words):
        status, out, _ = in_process(*words, "--from", RECORDINGS / situation, "-o", "json")
        return status, json.loads(out)

    return run


async def live(node, *words, **more):
    flags = {**node.flags, "cgroup_root": node.directory / "cgroup", **more}
    status, out, _ = await command(*words, "-o", "json", *arguments(flags))
    return status, json.loads(out)


def setup_problems(report):
    return [each["summary"] for each in report["findings"] if each["check"] == "setup"]


@pytest.mark.parametrize("situation", [each for each in SITUATIONS if truth(each)["free"]])
def test_zones_shows_what_the_kubelet_would_admit(on_recording, situation):
    _, document = on_recording(situation, "zones")
    assert free_by_zone(document) == truth(situation)["free"]
    assert document["caveats"] == []


def test_the_bars_tell_hidden_from_wrongly_held(in_process):
    def row(situation, start):
        lines = in_process("zones", "--from", RECORDINGS / situation)[1].splitlines()
        return next(line.split() for line in lines if line.lstrip("0 ").startswith(start))

    assert row("1.31.4/init-leftovers", "cpu") == ["0", "cpu", "█" * 10 + "▓" * 14, "7", "4", "0"]
    _, bar, _, claimed, free = row("1.31.4/finished-job", "memory")
    assert (set(bar), claimed, free) == (set("█░·"), "733Mi", "1245Mi")


@pytest.mark.parametrize("situation", SITUATIONS)
def test_pods_keeps_exactly_the_live_ones(on_recording, situation):
    pods = on_recording(situation, "pods", "--match-scheduler=off")[1]["pods"]
    assert (
        sorted(each["name"] for each in pods if each["action"] != "drop")
        == truth(situation)["live"]
    )


def test_pods_can_be_narrowed(on_recording, in_process):
    situation = "1.31.4/init-leftovers"
    for name in ("loader", "default/loader"):
        (loader,) = on_recording(situation, "pods", name)[1]["pods"]
        assert (loader["action"], loader["reason"]) == ("add", "the kubelet hides fetch")
        assert {"zone": 0, "resource": "cpu", "amount": 2} in loader["hidden"]
    assert on_recording(situation, "pods", "-n", "other")[1]["pods"] == []
    status, _, err = in_process("pods", "nobody", "--from", RECORDINGS / situation)
    assert (status, "lists no pod nobody" in err) == (2, True)


@pytest.mark.parametrize(
    ("situation", "checks"),
    [
        ("1.31.4/finished-job", {"terminated-pods"}),
        ("1.31.4/every-lifecycle", {"terminated-pods", "admission-rejections"}),
        ("1.34.3/every-lifecycle", {"admission-rejections"}),
        ("1.34.3/init-leftovers", {"hidden-resources", "restart-safety"}),
        ("1.29.4/sidecar", {"hidden-resources"}),
    ],
)
def test_doctor_finds_what_each_recording_shows(on_recording, situation, checks):
    status, report = on_recording(situation, "doctor")
    assert status == 1
    assert {each["check"] for each in report["findings"]} == checks
    assert [each["check"] for each in report["skipped"]] == ["published-topology", "setup"]


async def test_on_a_live_node_zones_agrees_with_the_socket(node):
    node.run(Pod("loader", (Container("i", cpus=6, role="init"), Container(cpus=1)), zones=(1,)))
    async with running(node.flags, kubelet_dir=node.root) as shim:
        served = exporter.free(await shim.allocatable(), await shim.pods(), node.managers.cpus)
    assert (served[1]["cpu"], served[0]["memory"]) == (2, (2048 - 64) * MI)
    assert free_by_zone((await live(node, "zones"))[1]) == {str(z): served[z] for z in served}


async def test_a_pod_whose_end_cannot_be_confirmed_is_shown_as_kept(node):
    node.api.intercept = forbid_look_ups
    (job,) = (await live(node, "pods", "job"))[1]["pods"]
    assert (job["action"], job["reason"]) == ("keep", "its end is not confirmed")


async def test_a_skipped_check_says_what_it_needs_and_whether_it_fails_the_gate(empty_node):
    empty_node.run(pod("web"))
    async with running(empty_node.flags):
        status, report = await live(empty_node, "doctor")
    assert (status, report["findings"], "setup" in report["passed"]) == (1, [], True)
    assert [each["fails"] for each in report["skipped"]] == [True, True, True, False]
    *cgroup_checks, published = [each["reason"] for each in report["skipped"]]
    assert ["--cgroup-root" in reason for reason in cgroup_checks] == [True, True, True]
    assert "no NodeResourceTopology CRD" in published


@pytest.mark.parametrize("verb", ["get", "list", "watch"])
async def test_doctor_names_a_missing_verb(node, shim, verb):
    node.api.allowed.remove(verb)
    assert setup_problems((await live(node, "doctor"))[1]) == [f"The shim cannot {verb} pods."]


async def test_doctor_sees_a_wrong_node_name_and_dead_sockets(node):
    assert setup_problems((await live(node, "doctor", node_name="other"))[1]) == [
        "There is no such node.",
        "The shim's socket does not answer.",
        "The node name seems wrong.",
    ]
    await node.kubelet.stop()
    status, report = await live(node, "doctor")
    assert (status, setup_problems(report)[0]) == (1, "The kubelet's socket does not answer.")


async def test_doctor_sees_a_shim_that_is_not_filtering(node):
    async with running(node.flags, terminated="keep") as shim:
        assert setup_problems((await live(node, "doctor"))[1]) == ["The shim is not filtering."]
        node.delete(node.job)
        report = (await live(node, "doctor", http=f"127.0.0.1:{shim.port}"))[1]
        assert [each["evidence"] for each in report["findings"]] == [["its metrics say so"]]


@pytest.mark.parametrize("name", ["pods", "doctor"])
async def test_tables_fit_80_columns_and_names_stay_text(node, name):
    node.finish(node.run(pod(HOSTILE)))
    flags = {**node.flags, "cgroup_root": node.directory}
    out = (await command(name, *arguments(flags), env=os.environ | {"COLUMNS": "200"}))[1]
    assert r"\x1b[2J" in out
    assert all(line.isprintable() and len(line) <= 80 for line in out.split("\n"))


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
async def test_a_terminal_gets_colour_unless_it_declines(variables, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", **variables}
    source = RECORDINGS / "1.31.4/init-leftovers"
    await command("zones", "--from", source, stdout=theirs, text=False, env=environment)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert (b"\x1b[31m" in terminal.read(2**16)) == coloured


async def test_watch_follows_the_node_and_outlives_the_kubelet(node):
    async with process(*COMMAND, "zones", "-w", "-ojson", *arguments(node.flags)) as child:

        async def frame():
            return json.loads(await child.stdout.readline())

        assert free_by_zone(await frame())["0"]["cpu"] == 5
        await node.kubelet.stop()
        while "error" not in await frame():
            pass
        node.finish(node.web)
        await node.kubelet.start()
        while "error" in (latest := await frame()):
            pass
        assert free_by_zone(latest)["0"]["cpu"] == 7
        child.send_signal(signal.SIGINT)
        assert ((await child.communicate())[1], child.returncode) == (b"", 130)


async def test_a_mount_is_asked_for_only_if_no_checkpoint_is_in_sight(node):
    (node.root / "cpu_manager_state").unlink()
    (caveat,) = (await live(node, "zones"))[1]["caveats"]
    assert caveat.endswith("the kubelet has written no cpu_manager_state.")
    (caveat,) = (await live(node, "zones", kubelet_dir=node.directory))[1]["caveats"]
    assert "mount the kubelet's root" in caveat


@pytest.mark.parametrize("columns", [40, 50, 63, 64, 79])
def test_a_narrow_terminal_cuts_no_figure(in_process, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = in_process("zones", "--from", RECORDINGS / "1.31.4/finished-job")[1].splitlines()
    row = next(line.split() for line in lines if "memory" in line)
    assert row[-3:] == ["1373Mi", "733Mi", "1245Mi"]
    assert max(map(len, lines)) <= columns


@pytest.mark.parametrize("words", ["zones", "doctor -o json", "snapshot -"])
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
async def test_output_that_cannot_be_written_is_one_line_of_error(words, redirection):
    script = f'"$@" {words} --from "$0" {redirection}'
    async with process("sh", "-c", script, RECORDINGS / SITUATIONS[0], *COMMAND) as child:
        (line,) = (await child.communicate())[1].decode().splitlines()
    assert (child.returncode, "cannot write the output" in line) == (1, True)
