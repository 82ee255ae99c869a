"""The flags that tell the kubelet's settings."""

import argparse

from shim.kubelet import kubelet_config
from shim.model.kubelet_config import USERS_FILE, KubeletConfig, Policy, Scope
from shim.plugin import files


def add(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the kubelet's settings",
        "By default from its /configz, the snapshot, or what the exporter has published.",
    )
    group.add_argument(
        "--kubelet-config", metavar="FILE", help="a KubeletConfiguration, or a reply of /configz"
    )
    group.add_argument(
        "--topology-policy", choices=[each.value for each in Policy], help="topologyManagerPolicy"
    )
    group.add_argument(
        "--topology-scope", choices=[each.value for each in Scope], help="topologyManagerScope"
    )
    group.add_argument(
        "--full-pcpus-only",
        action="store_true",
        default=None,
        help="the CPU manager has this policy option",
    )


def resolve(arguments: argparse.Namespace) -> KubeletConfig:
    config = KubeletConfig.given_by(
        "a flag",
        policy=arguments.topology_policy and Policy(arguments.topology_policy),
        scope=arguments.topology_scope and Scope(arguments.topology_scope),
        full_pcpus_only=arguments.full_pcpus_only,
    )
    if arguments.kubelet_config is None:
        return config
    flag = USERS_FILE
    return config.over(
        files.read(arguments.kubelet_config, flag, lambda data: kubelet_config.parse(data, flag))
    )
