"""The names that users' programs rely on, as tests/cli/surface.txt has them."""

import json
import re

import yaml
from prometheus_client import generate_latest

from shim import __version__
from shim.cli.main import build_parser, main
from shim.plugin.doctor.examination import CHECKS
from shim.program import flags
from shim.scheduler.metrics import Metrics
from shim.sim.managers import Container, Pod
from tests.scheduler.rig import Rig
from tests.support.harness import ROOT, pod, running
from tests.support.simulation import simulate

STORED = ROOT / "tests/snapshots/format-1"


def paths(value, prefix):
    if isinstance(value, list):
        for each in value:
            yield from paths(each, prefix)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{prefix}{key}"
            yield from paths(inner, f"{prefix}{key}.")


def command_line():
    commands = next(each for each in build_parser()._actions if each.dest == "command").choices
    for name, parser in commands.items():
        for action in parser._actions:
            yield from (f"flag {name} {option}" for option in action.option_strings)
    for name in flags._FLAGS:
        yield f"variable PODRESOURCES_SHIM_{name.upper().replace('-', '_')}"


def documents(capsys, tmp_path):
    (tmp_path / "pod").write_text(
        "spec: {containers: [{name: c, resources: {limits: {cpu: 9, memory: 1}}}]}"
    )
    fit = ["fit", "-f", str(tmp_path / "pod"), "--topology-policy=single-numa-node"]
    for words in (["zones"], ["pods"], ["doctor"], ["snapshot", str(tmp_path / "new")], fit):
        main([*words, "--from", str(STORED), "-ojson"])
        for path in paths(json.loads(capsys.readouterr().out), ""):
            if not re.search(
                r"^missing\.|^pods\.(changes|outcomes|zones)|limits\.|sources\.", path
            ):
                yield f"json {words[0]} {path}"


async def metrics():
    async with simulate() as node:
        node.run(
            Pod("loader", (Container("i", cpus=2, memory=9, devices=1, role="init"), Container()))
        )
        node.admit(Pod("starting", (Container("i", memory=9, role="init"), Container())))
        node.finish(node.run(Pod("job", (Container(cpus=1, memory=9, devices=1),))))
        node.reject(pod("rejected"), "OutOfcpu")
        async with running(node.flags, kubelet_dir=node.root) as shim:
            await shim.names()
            text = (await shim.http("/metrics"))[1]
    extenders = Metrics(Rig().queue)
    extenders.preemptions.labels("victims").inc()
    extenders.victims.labels("extender").inc()
    extenders.count("filter", 1, [])
    extenders.latency.labels("filter").observe(0)
    text += generate_latest(extenders.registry).decode()
    samples = re.findall(r"^(podresources_shim_\w+)(?:\{(.*)\})? ", text, re.MULTILINE)
    return {" ".join(["metric", name, *re.findall(r'(\w+)="', labels)]) for name, labels in samples}


def chart_values():
    values = yaml.safe_load((ROOT / "deploy/helm/values.yaml").read_text())
    return (
        f"value {path}" for path in paths(values, "") if path.count(".") < 2 and "/" not in path
    )


async def test_the_public_surface_is_the_one_on_record(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    offered = {*command_line(), *documents(capsys, tmp_path), *chart_values(), *await metrics()}
    offered |= {f"check {name}" for name in CHECKS}
    recorded = (ROOT / "tests/cli/surface.txt").read_text().splitlines()
    promised = {line for line in recorded if line and not line.startswith("#")}
    assert sorted(promised - offered) == [], "removing these needs a step in CHANGELOG.md"
    assert sorted(offered - promised) == [], f"add to tests/cli/surface.txt: {offered - promised}"


def test_the_chart_and_the_manifests_have_the_packages_version():
    chart = yaml.safe_load((ROOT / "deploy/helm/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.yaml")]
    tags = {
        tag
        for file in files
        for tag in re.findall(r"podresources-shim:([0-9.]+)", file.read_text())
    }
    assert tags == {__version__}
