"""Everything under deploy/ that renders, put before a real API server."""

import asyncio
import re
from pathlib import Path

import pytest
import yaml

from shim.program.flags import resolve
from tests.support import lab
from tests.support.harness import ROOT, eventually, running
from tests.support.simulation import simulate

EVERYTHING = (
    "--set=podMonitor.enabled=true,alerts.enabled=true,notify.nfd=false,"
    "splitMemory=false,socket.group=2000000,terminated=empty,kubeletRoot=/var/lib/k0s/kubelet,"
    "matchScheduler=shared,dashboard.enabled=true,networkPolicy.enabled=true,minReadySeconds=7,"
    "networkPolicy.from[0].podSelector.matchLabels.app=prometheus,commonLabels.team=numa,"
    "podMonitor.metricRelabelings[0].action=labeldrop,serviceAccount.annotations.a=b,"
    f"serviceAccount.name=account,image.digest=sha256:{'0' * 64},securityContext.runAsGroup=9,"
    "podSecurityContext.seLinuxOptions.type=spc_t,updateStrategy.type=OnDelete,"
    "snapshotPort=9555,rbac.askers[0].kind=Group,rbac.askers[0].name=sre"
)
THE_LABS = f"--kube-version={lab.VERSION}"
SCHEDULER = "scheduler.enabled=true,scheduler.image.tag=v1"
VARIANTS = {
    "default": [],
    "everything": [EVERYTHING],
    "least": ["--set=checkpoints.enabled=false,hostCgroups=false"],
    "scheduler": ["--set=scheduler.enabled=true,podMonitor.enabled=true,alerts.enabled=true"],
    "nulls": ["--set=podLabels=null,podAnnotations=null,nodeSelector=null,alerts.enabled=true"],
    "node-identity": ["--values=deploy/recipes/node-identity-values.yaml"],
    "node-scoped-token": ["--set=rbac.nodeScoped=true"],
    **{path.stem: [f"--values={path}"] for path in sorted(ROOT.glob("deploy/distributions/*"))},
}


@pytest.fixture(scope="module", autouse=True)
def _other_projects_kinds():
    """With open schemas: of these three kinds, only the metadata is checked."""

    scc = "SecurityContextConstraints"
    definitions = (
        lab.definition("monitoring.coreos.com", "PodMonitor", "podmonitors", "Namespaced"),
        lab.definition("monitoring.coreos.com", "PrometheusRule", "prometheusrules", "Namespaced"),
        lab.definition("security.openshift.io", scc, scc.lower(), "Cluster"),
    )
    asyncio.run(lab.apply(*definitions))
    asyncio.run(lab.kubectl("wait", "crd", "--all", "--for=condition=Established"))


async def render(*options):
    return await lab.helm("template", "test", lab.CHART, "--skip-tests", THE_LABS, *options)


async def accepted(manifests):
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    return await lab.kubectl("apply", "-f-", *strictly, stdin=manifests)


def shim_pod(manifests):
    (daemonset,) = [each for each in yaml.safe_load_all(manifests) if each["kind"] == "DaemonSet"]
    return daemonset["spec"]["template"]["spec"]


@pytest.mark.parametrize("variant", VARIANTS)
async def test_the_chart_is_accepted(variant):
    assert "daemonset.apps/test-podresources-shim" in await accepted(
        await render(*VARIANTS[variant])
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("deploy/kustomize/*")), ids=lambda p: p.name)
async def test_each_overlay_is_accepted(path):
    assert "(server dry run)" in await accepted(await lab.run("kustomize", "build", path))


async def built(overlay):
    manifests = await lab.run("kustomize", "build", f"deploy/kustomize/{overlay}")
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(manifests)
    }


@pytest.mark.parametrize("overlay", ["base", "openshift", "rte", "rte-sidecar"])
async def test_deleting_an_overlay_leaves_the_namespace(overlay):
    assert "Namespace" not in {kind for kind, _ in await built(overlay)}


@pytest.mark.parametrize("overlay", ["openshift", "rte", "rte-sidecar"])
async def test_the_exporter_runs_on_every_node_and_takes_the_policy_from_its_kubelet(overlay):
    pod = (await built(overlay))["DaemonSet", "rte"]["spec"]["template"]["spec"]
    assert pod["tolerations"] == [{"operator": "Exists"}]
    assert pod["priorityClassName"] == "system-node-critical"
    (rte,) = pod["containers"]
    assert "TOPOLOGY_MANAGER" not in str(rte)
    flags = dict(word.split("=") for word in rte["args"] if "=" in word)
    assert flags["--kubelet-config-file"] in [each["mountPath"] for each in rte["volumeMounts"]]
    assert flags["--notify-file"] == str(settings_in(shim_pod(await render())).notify_file)


@pytest.mark.parametrize("path", sorted(ROOT.glob("deploy/distributions/*")), ids=lambda p: p.stem)
async def test_each_distribution_has_the_sockets_where_the_recipes_look(path):
    files = [*ROOT.glob("deploy/recipes/*"), ROOT / "deploy/kustomize/rte/exporter.yaml"]
    text = "".join(file.read_text() for file in files)
    (named,) = set(re.findall(r"var/\S*pod-resources-shim", text))
    assert f"/{named}" in mounts(shim_pod(await render(f"--values={path}")))["shim"]


async def test_a_misspelt_field_would_not_be():
    with pytest.raises(AssertionError, match="unknown field"):
        await accepted((await render()).replace("readOnlyRoot", "readonlyRoot"))


def settings_in(pod):
    (shim,) = [c for c in pod["containers"] + pod.get("initContainers", []) if c["name"] == "shim"]
    fields = {"spec.nodeName": "node", "status.hostIP": "192.0.2.7", "metadata.namespace": "ours"}

    def value(variable):
        path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        return fields[path] if path else variable["value"].replace("$(POD_NAMESPACE)", "ours")

    return resolve({}, {each["name"]: value(each) for each in shim["env"]})


async def test_a_plain_install_corrects_everything_and_wakes_both_exporters():
    settings = settings_in(shim_pod(await render()))
    assert (settings.match_scheduler, settings.split_memory) == ("dedicated", True)
    assert all((settings.checkpoints, settings.notify_file, settings.notify_dir))
    assert not settings_in(shim_pod(await render(*VARIANTS["least"]))).checkpoints
    assert settings_in(shim_pod(await render(*VARIANTS["openshift"]))).match_scheduler == "shared"


@pytest.mark.parametrize(
    ("options", "is_scoped"),
    [
        (["--kube-version=1.36.0"], False),  # As with no cluster.
        (["--kube-version=1.35.9", "--api-versions=v1/Pod"], False),
        (["--kube-version=1.36.3-gke.1", "--api-versions=v1/Pod"], True),
        (["--kube-version=1.36.3", "--api-versions=v1/Pod", "--set=rbac.nodeScoped=false"], False),
    ],
)
async def test_the_token_is_node_scoped_where_the_cluster_is_known_to_allow_it(options, is_scoped):
    manifests = await render(*options)
    assert ("impersonate:associated-node" in manifests) is is_scoped
    assert ("[get, list, watch]" in manifests) is not is_scoped


async def test_an_unquoted_off_is_off(tmp_path):
    (tmp_path / "values").write_text("matchScheduler: off")
    pod = shim_pod(await render(f"--values={tmp_path}/values"))
    assert settings_in(pod).match_scheduler == "off"


async def test_each_value_reaches_the_setting_that_it_names():
    settings = settings_in(shim_pod(await render(EVERYTHING)))
    assert settings == resolve({}, {})._replace(
        node_name="node",
        kubelet_address="192.0.2.7",
        configz_account=("ours", "test-podresources-shim-configz"),
        kubelet_socket=Path("/run/kubelet/pod-resources/kubelet.sock"),
        listen=Path("/run/shim/kubelet.sock"),
        socket_group=2_000_000,
        terminated="empty",
        match_scheduler="shared",
        checkpoint_socket=Path("/run/checkpoints/reader.sock"),
        split_memory=False,
        notify_file=Path("/run/shim/notify"),
        cgroup_root=Path("/host/cgroup"),
        http=("", 9440),
        snapshot_port=9555,
        as_node=True,
    )


async def test_an_older_kubelets_settings_can_be_named_and_its_port_left_alone():
    values = "configz=false", "configFile=/etc/k.yaml", "settings.cpuManagerPolicy=static"
    manifests = await render(*(f"--set=kubelet.{value}" for value in values))
    settings = settings_in(shim_pod(manifests))
    assert (settings.kubelet_address, "nodes/configz" in manifests) == (None, False)
    assert settings.kubelet_config_file == Path("/host/kubelet-config")
    assert yaml.safe_load(settings.kubelet_settings) == {"cpuManagerPolicy": "static"}


async def test_each_plain_value_sets_the_field_that_it_names():
    manifests = await render(EVERYTHING, "--set=nameOverride=app,fullnameOverride=full")
    objects = {each["kind"]: each for each in yaml.safe_load_all(manifests)}
    assert {each["metadata"]["labels"]["team"] for each in objects.values()} == {"numa"}
    daemonset, pod = objects["DaemonSet"], shim_pod(manifests)
    assert daemonset["metadata"]["name"] == "full"
    assert daemonset["spec"]["selector"]["matchLabels"]["app.kubernetes.io/name"] == "app"
    assert (daemonset["spec"]["minReadySeconds"], daemonset["spec"]["updateStrategy"]) == (
        7,
        {"type": "OnDelete"},
    )
    bindings = [e for e in yaml.safe_load_all(manifests) if e["kind"] == "ClusterRoleBinding"]
    bound = {each["metadata"]["name"]: each["subjects"][0]["name"] for each in bindings}
    others = {"full-asker": "sre", "full-configz": "full-configz"}
    assert bound == {"full": pod["serviceAccountName"], **others}
    assert pod["serviceAccountName"] == "account"
    annotations = daemonset["spec"]["template"]["metadata"]["annotations"]
    assert annotations["podresources-shim/snapshot-port"] == "9555"
    assert objects["ServiceAccount"]["metadata"]["annotations"] == {"a": "b"}
    assert pod["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    for container in pod["containers"]:
        assert container["image"].endswith(f"@sha256:{'0' * 64}")
        assert container["securityContext"].items() >= {
            ("runAsGroup", 9),
            ("readOnlyRootFilesystem", True),
        }
    (endpoint,) = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["metricRelabelings"] == [{"action": "labeldrop"}]
    assert objects["NetworkPolicy"]["spec"]["ingress"][0]["ports"] == [{"port": 9440}]


def mounts(pod):
    """By container, the host paths that it has, and "token" if it has that."""
    sources = {each["name"]: (each.get("hostPath") or {}).get("path") for each in pod["volumes"]}
    sources["token"] = "token"
    return {
        container["name"]: {sources[each["name"]] for each in container["volumeMounts"]} - {None}
        for container in pod["containers"] + pod.get("initContainers", [])
    }


async def test_the_container_with_the_token_is_not_the_one_with_the_kubelets_root():
    root = "/var/lib/kubelet"
    shim = {f"{root}/pod-resources", f"{root}/pod-resources-shim", "/sys/fs/cgroup", "token"}
    reader = {root, f"{root}/device-plugins", "/dev/null"}
    pod = shim_pod(await render())
    assert (mounts(pod), pod["automountServiceAccountToken"]) == (
        {"shim": shim, "checkpoints": reader, "covers": {root}},
        False,
    )
    assert mounts(shim_pod(await render("--set=checkpoints.enabled=false"))) == {"shim": shim}
    assert "token" not in mounts(shim_pod(await render("--set=rbac.create=false")))["shim"]
    assert mounts(
        shim_pod(await lab.run("kustomize", "build", "deploy/kustomize/rte-sidecar"))
    ) == {
        "rte": {"/sys", f"{root}/config.yaml", "token"},
        "shim": shim - {f"{root}/pod-resources-shim"},
        "checkpoints": reader,
        "covers": {root},
    }


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("terminated=drop", "terminated"),
        ("maxStaleness=soon", "maxStaleness"),
        ("snapshotPort=9440", "the same"),
        ("rbac.askers[0].kind=ServiceAccount,rbac.askers[0].name=bot", "namespace"),
        ("kubeletroot=/x", "kubeletroot"),
        ("socket.directory=/var/lib/kubelet/pod-resources/", "the kubelet's own"),
        ("scheduler=null", "scheduler"),
        ("scheduler.enabled=true", "the cluster's version is not known"),
        ("scheduler.adopt.enabled=true", "set scheduler.enabled=true"),
        (f"{SCHEDULER},scheduler.config.percentageOfNodesToScore=5", "percentageOfNodesToScore"),
        (f"{SCHEDULER},scheduler.profile.schedulerName=x", "out of scheduler.profile"),
        (f"{SCHEDULER},scheduler.extraArgs[0]=--leader-elect=false", "only one replica may bind"),
        (f"{SCHEDULER},scheduler.config.leaderElection.leaderElect=false", "only one replica"),
    ],
)
async def test_wrong_values_are_refused_by_name(values, cause):
    command = ("helm", "template", lab.CHART, f"--set={values}")
    assert cause in await lab.run("sh", "-c", '"$@" 2>&1', "-", *command, status=1)


async def test_the_alerts_use_metrics_that_exist():
    used = set(
        re.findall(
            r"podresources_shim_\w+", await render(EVERYTHING, "--set=dashboard.enabled=false")
        )
    )
    async with simulate() as node, running(node.flags, kubelet_dir=node.root) as shim:
        await shim.names()
        offered = set(re.findall(r"^\w+", (await shim.http("/metrics"))[1], re.MULTILINE))
    assert len(used) == 8
    assert used <= offered


def of_kind(manifests, kind):
    return [each for each in yaml.safe_load_all(manifests) if each and each["kind"] == kind]


@pytest.mark.parametrize(
    ("values", "scheduler"),
    [
        ("nodeSelector=null", "default-scheduler"),
        ("scheduler.enabled=true,scheduler.name=own", "own"),
        ("test.schedulerName=theirs,test.tolerations[0].operator=Exists", "theirs"),
    ],
)
async def test_helm_test_asks_the_scheduler_in_use_for_a_guaranteed_pod(values, scheduler):
    manifest = await lab.helm(
        "template", lab.CHART, THE_LABS, "-stemplates/test.yaml", f"--set={values}"
    )
    account = {"name": "default", "namespace": lab.NAMESPACE}
    await lab.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    pod = yaml.safe_load(
        await lab.kubectl("create", "-f-", "--dry-run=server", "-oyaml", stdin=manifest)
    )
    assert (pod["spec"]["schedulerName"], pod["status"]["qosClass"]) == (scheduler, "Guaranteed")


async def test_without_the_scheduler_no_shim_offers_its_state():
    assert not re.search("state|numa-scheduler|NetworkPolicy", await render(), re.IGNORECASE)


@pytest.mark.parametrize("closed", ["false", "true"])
async def test_only_the_schedulers_pods_may_reach_the_shims_states(closed):
    manifests = await render(f"--set=scheduler.enabled=true,networkPolicy.enabled={closed}")
    (policy,), (scheduler,), (shims,) = (
        of_kind(manifests, k) for k in ("NetworkPolicy", "Deployment", "DaemonSet")
    )
    states = {"ports": [{"port": 9442}], "from": [{"podSelector": scheduler["spec"]["selector"]}]}
    assert policy["spec"]["ingress"] == [{"ports": [{"port": 9440}]}] * (closed == "false") + [
        states
    ]
    assert (
        policy["spec"]["podSelector"] == shims["spec"]["selector"] != scheduler["spec"]["selector"]
    )


@pytest.mark.parametrize(
    ("options", "tag"),
    [
        *(([f"--kube-version=v1.33.5{end}"], "v1.33.5") for end in ("", "-eks-3025e55", "+k3s1")),
        (["--kube-version=1.34"], "v1.34.0"),
        (["--kube-version=1.36.0", "--api-versions=v1/Pod"], "v1.36.0"),
        ([f"--set={SCHEDULER},scheduler.image.digest=sha256:{'0' * 64}"], f"v1@sha256:{'0' * 64}"),
    ],
)
async def test_the_schedulers_image_has_the_clusters_version_or_the_one_given(options, tag):
    (scheduler,) = of_kind(await render("--set=scheduler.enabled=true", *options), "Deployment")
    image = scheduler["spec"]["template"]["spec"]["containers"][1]["image"]
    assert image == f"registry.k8s.io/kube-scheduler:{tag}"


async def test_the_schedulers_pods_take_labels_and_annotations_but_keep_their_own():
    values = "podLabels.team=a", r"podLabels.app\.kubernetes\.io/name=x", "podAnnotations.b=c"
    manifests = await render(f"--set={SCHEDULER}", *(f"--set=scheduler.{each}" for each in values))
    (scheduler,), (budget,) = (of_kind(manifests, k) for k in ("Deployment", "PodDisruptionBudget"))
    metadata = scheduler["spec"]["template"]["metadata"]
    assert (metadata["labels"]["team"], metadata["annotations"]["b"]) == ("a", "c")
    assert budget["spec"]["selector"]["matchLabels"].items() <= metadata["labels"].items()


async def test_the_charts_critical_pods_are_admitted_where_those_are_limited_as_on_gke():
    """The configuration is that of cluster/gce in Kubernetes. No controller counts quotas here."""
    classes = ["system-node-critical", "system-cluster-critical"]
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": classes}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = {"limitedResources": [{"resource": "pods", "matchScopes": [scope]}]}
    quota = {"configuration": version | {"kind": "ResourceQuotaConfiguration"} | limited}
    plugins = {"kind": "AdmissionConfiguration", "plugins": [{"name": "ResourceQuota"} | quota]}
    (path := lab.DIRECTORY / "admission.yaml").write_text(yaml.safe_dump(version | plugins))
    rendered = await render("--namespace=default", "-stemplates/quota.yaml")
    pod = yaml.safe_dump(lab.pod("p", priorityClassName=classes[0]))
    try:
        await lab.restart_api_server()
        with pytest.raises(AssertionError, match="insufficient quota to match these scopes"):
            await accepted(pod)
        await lab.kubectl("apply", "-f-", stdin=rendered)
        counted = '{"status": {"hard": {"pods": "1G"}, "used": {"pods": "0"}}}'
        await lab.kubectl(
            "patch", "quota/test-podresources-shim", "--subresource=status", "-p", counted
        )
        await eventually(
            lambda: lab.kubectl("create", "-f-", "--dry-run=server", stdin=pod, status=None)
        )
    finally:
        path.unlink()
        await lab.restart_api_server()
        await lab.kubectl("delete", "quota", "--all")
