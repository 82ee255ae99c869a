"""Local volumes that wait for their first consumer, with a provisioner and a volume controller."""

import asyncio
from contextlib import asynccontextmanager

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
SELECTED = "volume.kubernetes.io/selected-node"
LOCAL = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}


class Volumes:
    def __init__(self, fleet, delay):
        self.fleet, self.delay, self.claims = fleet, delay, []

    async def claim(self, name):
        """The fields that give a pod a new claim."""
        spec = LOCAL | {"resources": {"requests": {"storage": "1Gi"}}}
        await self.fleet.call("POST", CLAIMS, {"metadata": {"name": name}, "spec": spec})
        self.claims.append(asyncio.create_task(self._serve(name)))
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}

    async def make(self, name, node, **more):
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
        spec = {"capacity": {"storage": "1Gi"}, "local": {"path": "/d"}, "nodeAffinity": affinity}
        await self.fleet.call(
            "POST", VOLUMES, {"metadata": {"name": name}, "spec": LOCAL | spec | more}
        )
        await self._set_phase(f"{VOLUMES}/{name}", "Available")

    async def _serve(self, name):
        path, call = f"{CLAIMS}/{name}", self.fleet.call
        while True:
            await asyncio.sleep(0.1)
            metadata, volumes = (await call("GET", path))["metadata"], await call("GET", VOLUMES)
            given = [
                v for v in volumes["items"] if v["spec"].get("claimRef", {}).get("name") == name
            ]
            if given or SELECTED in metadata.get("annotations", ()):
                break
        await asyncio.sleep(self.delay)
        volume = given[0]["metadata"]["name"] if given else f"of-{name}"
        if not given:
            claim = {"namespace": "default", "name": name, "uid": metadata["uid"]}
            await self.make(volume, metadata["annotations"][SELECTED], claimRef=claim)
        await self._set_phase(f"{VOLUMES}/{volume}", "Bound")
        done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        await call("PATCH", path, {"metadata": done, "spec": {"volumeName": volume}})
        await self._set_phase(path, "Bound")

    async def _set_phase(self, path, phase):
        await self.fleet.call("PATCH", f"{path}/status", {"status": {"phase": phase}})


@asynccontextmanager
async def local_volumes(fleet, provisioner="example.com/local", *, delay):
    """Each claim takes that long from kube-scheduler's choice to its volume."""
    waiting = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    await fleet.call("POST", CLASSES, {"metadata": {"name": "local"}, **waiting})
    volumes = Volumes(fleet, delay)
    try:
        yield volumes
    finally:
        for task in volumes.claims:
            task.cancel()
        await asyncio.gather(*volumes.claims, return_exceptions=True)
        for path in (CLAIMS, VOLUMES, CLASSES):
            for each in (await fleet.call("GET", path))["items"]:
                unguarded = {"metadata": {"finalizers": None}}
                await fleet.call("PATCH", f"{path}/{each['metadata']['name']}", unguarded)
            await fleet.call("DELETE", path)
