"""`serve-checkpoints`: hands the kubelet's checkpoints to a shim in another container."""

import argparse

from shim.base.errors import FaultError, UsageError
from shim.kubelet import checkpoint_reader
from shim.program import flags, guards

EXAMPLES = ("--kubelet-dir /var/lib/kubelet --checkpoint-socket /run/reader.sock",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, "settings", flags.READER)


def run(arguments: argparse.Namespace) -> int:
    settings = flags.resolve(vars(arguments))
    socket, root = settings.checkpoint_socket, settings.kubelet_dir
    if not socket or not root:
        raise UsageError("serve-checkpoints needs both --kubelet-dir and --checkpoint-socket")
    guards.check_checkpoint_socket(settings, socket)
    try:
        checkpoint_reader.serve(socket, settings.checkpoint_paths(root).values())
    except OSError as error:
        raise FaultError(
            f"cannot listen on {socket}: {error.strerror}; name a path in a writable directory"
        ) from None
    return 0
