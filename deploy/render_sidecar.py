"""Makes the chart's DaemonSet, on standard input, a patch that adds its containers to RTE's."""

import json
import sys

import yaml


def ours(pairs: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in pairs.items() if key.startswith("podresources-shim/")}


(daemonset,) = (each for each in yaml.safe_load_all(sys.stdin) if each["kind"] == "DaemonSet")
metadata, pod = (daemonset["spec"]["template"][part] for part in ("metadata", "spec"))
shim, reader = pod["containers"]

# The exporter starts once this probe passes, and exits if the socket is not there.
shim["startupProbe"]["httpGet"]["path"] = "/readyz"
del shim["readinessProbe"]
for probe in ("startupProbe", "livenessProbe"):  # A sidecar's ports cannot be named in probes.
    shim[probe]["httpGet"]["port"] = shim["ports"][0]["containerPort"]
for volume in pod["volumes"]:
    if volume["name"] == "shim-socket":
        volume.update(hostPath=None, emptyDir={})

sidecars = [each | {"restartPolicy": "Always"} for each in (reader, shim)]
template = {
    "metadata": {part: ours(metadata[part]) for part in ("labels", "annotations")},
    "spec": {
        "automountServiceAccountToken": False,
        "initContainers": [*pod["initContainers"], *sidecars],
        "containers": [
            {
                "name": "rte",
                "volumeMounts": [m for m in shim["volumeMounts"] if m["name"] == "token"],
            }
        ],
        "volumes": pod["volumes"],
    },
}
patch = {
    "apiVersion": "apps/v1",
    "kind": "DaemonSet",
    "metadata": {"name": "rte", "namespace": "podresources-shim"},
    "spec": {"template": template},
}
print("# From deploy/helm, by `make manifests`.")
print(yaml.safe_dump(yaml.safe_load(json.dumps(patch)), sort_keys=False), end="")
