"""The number of replicas that `fit` foretells, against the number that the kubelet admits."""

import json

from tests.e2e.probes import held_at_admission, verdict_of_kubelet
from tests.e2e.steps import VF, names, start, wait
from tests.support import lab
from tests.support.harness import command
from tests.support.lab import container

SHAPES = {
    "cpus": ([], [container(cpu="3", memory="64Mi")]),
    "memory": ([], [container(cpu="100m", memory="700Mi")]),
    "devices": ([], [container(cpu="1", memory="64Mi", **{VF: "3"})]),
    "two containers": ([], [container(name=name, cpu="2", memory="200Mi") for name in "ab"]),
    "an init container": (
        [container(name="init", cpu="3", memory="300Mi")],
        [container(cpu="1", memory="100Mi")],
    ),
}


async def test_as_many_replicas_are_admitted_as_were_foretold(kubelet):
    await start("web", container(cpu="2", memory="256Mi", **{VF: "1"}))
    admin = ("--kubeconfig", lab.KUBECONFIG, "--timeout=5m", "--topology-policy=single-numa-node")
    tar = (await command("snapshot", "-", "--node", lab.NODE, *admin, text=False))[1]
    foretold, admitted = {}, dict.fromkeys(SHAPES, 0)
    for shape, (inits, apps) in SHAPES.items():
        pods = [held_at_admission(f"replica-{n}", inits, apps) for n in range(16)]
        (lab.DIRECTORY / "pod.json").write_text(json.dumps(pods[0]))
        words = ("fit", "-f", lab.DIRECTORY / "pod.json", "--replicas=16", "-ojson", admin[-1])
        found = json.loads((await command(*words, "--from=-", stdin=tar))[1])
        foretold[shape] = found["replicas"]["fit"]
        async with lab.admin() as session:
            while not (await verdict_of_kubelet(session, pods[admitted[shape]]))[0]:
                admitted[shape] += 1
        await lab.kubectl("delete", "pods", "--field-selector=metadata.name!=web", "--force")
        await wait(lambda: names(kubelet), ["web"])
    print(f"\n{lab.VERSION}: {admitted}")
    assert foretold == admitted


async def test_a_deployment_is_asked_about_by_name():
    spec = lab.pod_spec(container(cpu="6", memory="64Mi"), nodeName="", restartPolicy="Always")
    template = {"metadata": {"labels": {"app": "solver"}}, "spec": spec}
    wanted = {"replicas": 1, "selector": {"matchLabels": {"app": "solver"}}, "template": template}
    metadata = {"name": "solver"}
    await lab.apply(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": wanted}
    )
    try:
        await lab.kubectl("rollout", "status", "deploy/solver", "--timeout=10m")
        flags = (
            "--kubeconfig",
            lab.KUBECONFIG,
            "--timeout=5m",
            "--topology-policy=single-numa-node",
        )
        status, out, _ = await command("fit", "deploy/solver", "--replicas=3", "-ojson", *flags)
    finally:
        await lab.kubectl("delete", "deploy/solver")
    found = json.loads(out)["replicas"]
    assert (status, found["running"], found["fit"], found["certain"]) == (1, 1, 2, True)
