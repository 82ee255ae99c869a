"""The devices that a container has through claims (DRA). List gives them no zone."""

from typing import NamedTuple

from shim.api import v1_pb2 as v1


class ClaimedDevice(NamedTuple):
    claim: str
    driver: str  # These three are empty from kubelets that do not tell.
    pool: str
    device: str
    cdi_devices: tuple[str, ...]

    def __str__(self) -> str:
        names = "/".join(filter(None, (self.driver, self.pool, self.device)))
        return f"{self.claim}={names or '+'.join(self.cdi_devices)}"


def of_container(container: v1.ContainerResources) -> list[ClaimedDevice]:
    """The kubelet repeats a device's CDI names under each later device of the same driver."""
    devices, seen = [], set[str]()
    for claim in container.dynamic_resources:
        for each in claim.claim_resources or [v1.ClaimResource()]:
            cdi_names = {device.name for device in each.cdi_devices} - seen
            seen |= cdi_names
            names = each.driver_name, each.pool_name, each.device_name
            devices.append(ClaimedDevice(claim.claim_name, *names, tuple(sorted(cdi_names))))
    return devices
