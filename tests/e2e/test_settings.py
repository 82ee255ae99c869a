"""How the shim learns its kubelet's settings, and what it foretells from them."""

import json

import pytest

from tests.e2e.steps import (
    CONFIG,
    ask,
    clear,
    failed_after_a_restart,
    in_shim,
    install,
    restart_kubelet,
    settled,
    start,
    wait,
)
from tests.support import lab
from tests.support.lab import container

HAS_CONFIGZ_RULE = lab.MINOR >= 33
CHECKS_FREE_CORES = lab.MINOR > 25
STATUSES = """
import os, ssl, sys, http.client
token = sys.argv[2]
for path in sys.argv[3:]:
    kubelet = http.client.HTTPSConnection(
        os.environ["PODRESOURCES_SHIM_KUBELET_ADDRESS"],
        int(sys.argv[1]),
        context=ssl._create_unverified_context(),
    )
    kubelet.request("GET", path, headers={"Authorization": "Bearer " + token})
    print(kubelet.getresponse().status)
"""


async def test_the_token_that_a_kubelet_gets_opens_nothing_of_it_but_its_settings():
    endpoints = (await lab.get("node", lab.NODE))["status"]["daemonEndpoints"]
    port = str(endpoints["kubeletEndpoint"]["Port"])
    account = await in_shim("printenv", "PODRESOURCES_SHIM_CONFIGZ_ACCOUNT")
    namespace, name = account.strip().split("/")
    token = (await lab.kubectl("create", "token", name, f"--namespace={namespace}")).strip()
    statuses = await in_shim("python3", "-c", STATUSES, port, token, "/configz", "/pods", "/logs/")
    assert statuses.split() == ["200" if HAS_CONFIGZ_RULE else "403", "403", "403"]


@pytest.fixture
async def _settings_known():
    await lab.lab("exec", f"cp {CONFIG} {CONFIG}.old")
    if not HAS_CONFIGZ_RULE:
        await install(f"--set=kubelet.configFile={CONFIG}")
    yield
    await clear()
    await restart_kubelet(f"cat {CONFIG}.old >{CONFIG}")
    if not HAS_CONFIGZ_RULE:
        await install()


@pytest.mark.usefixtures("_settings_known")
async def test_whole_cores_are_learnt_after_a_restart_and_the_next_one_is_foretold(shim):
    odd = lab.pod("odd", container(cpu="7", memory="64Mi"))

    async def answer():
        words = ("fit", "-f-", "--node", lab.NODE, "--ignore=dry-run")
        status, report = await ask(*words, stdin=json.dumps(odd).encode())
        return status, report["reason"], report["policy_options"]

    assert await answer() == (0, "", [])
    option = 'cpuManagerPolicyOptions: {full-pcpus-only: "true"}'
    await restart_kubelet(f"echo '{option}' >>{CONFIG}")
    await wait(shim.names)
    assert await answer() == (1, "SMTAlignmentError", ["full-pcpus-only"])
    assert (await settled(odd, "Failed"))["reason"] == "SMTAlignmentError"
    await clear()

    await start("dpdk", container(cpu="8", memory="64Mi"))
    await start("small", container(cpu="2", memory="64Mi"))
    status, report = await ask("doctor", "-A", "--fail-on=critical")
    (found,) = [each for each in report["findings"] if each["check"] == "restart-safety"]
    assert (status, "default/dpdk" in json.dumps(found)) == (1, True)
    assert "default/small" not in json.dumps(found)
    assert await failed_after_a_restart() == (["default/dpdk"] if CHECKS_FREE_CORES else [])
