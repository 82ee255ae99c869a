"""Each mistake gets one line with its cause and its fix, exit status 2, and touches nothing."""

import asyncio
import os
import signal
import socket

import pytest

from shim.cli.main import COMMANDS, build_parser, main
from shim.program import logs
from tests.support.harness import Client, arguments, command

SECRET = "hunter2"


def prepare(directory):
    (directory / "file").write_text("precious")
    (directory / "to-socket").symlink_to(directory / "kubelet/pod-resources/kubelet.sock")
    (directory / "to-directory").symlink_to(directory / "kubelet/pod-resources")
    (directory / "to-root").symlink_to(directory / "kubelet")
    (directory / "loop").symlink_to(directory / "loop")
    os.link(directory / "kubelet/pod-resources/kubelet.sock", directory / "hard-link")
    (directory / "torn").write_text(f"users:\n- user: {{token: {SECRET}\n")
    (directory / "blank").touch()
    (directory / "binary").write_bytes(b"\xff\xfe\x00")
    (directory / "list").write_text("- 1")
    (directory / "no-cluster").write_text(
        f"{{current-context: a, contexts: [{{name: a, token: {SECRET}}}]}}"
    )


def inventory(directory):
    return {path: (path.lstat().st_ino, path.lstat().st_mtime_ns) for path in directory.rglob("*")}


MISTAKES = [
    ({"node_name": None}, "pass --node-name"),
    ({"node_name": "a,b=c"}, "kubectl get nodes"),
    ({"kubeconfig": "@/absent"}, "no kubeconfig at"),
    ({"kubeconfig": "@/torn"}, "is not valid YAML"),
    ({"kubeconfig": "@/blank"}, "cannot use the kubeconfig"),
    ({"kubeconfig": "@/binary"}, "not a YAML text file"),
    ({"kubeconfig": "@/list"}, "cannot use the kubeconfig"),
    ({"kubeconfig": "@/no-cluster"}, "cannot use the kubeconfig"),
    ({"kubeconfig": "@"}, "Is a directory"),
    ({"context": "absent"}, "no context named absent"),
    ({"max_staleness": "5"}, "500ms, 30s or 5m"),
    ({"sync_timeout": "-1s"}, "500ms, 30s or 5m"),
    ({"socket_mode": "0999"}, "octal"),
    ({"socket_group": "no-such-group"}, "no such group"),
    ({"terminated": "drop"}, "omit, empty, keep"),
    ({"http": "9440"}, "HOST:PORT"),
    ({"lis": "x"}, "unrecognized"),
    ({"listen": "@/" + "x" * 100}, "too long for a socket"),
    ({"listen": "tcp://x"}, "unix://"),
    ({"listen": "@/file"}, "is not a socket"),
    ({"listen": "@/sys"}, "is not a socket"),
    ({"listen": "@/loop"}, "is not a socket"),
    ({"listen": "@/file/a/b"}, "not a writable directory"),
    ({"listen": "@/kubelet/pod-resources/kubelet.sock"}, "the kubelet's own socket"),
    ({"listen": "unix://@/sys/../kubelet//pod-resources/./kubelet.sock"}, "kubelet's own socket"),
    ({"listen": "@/to-socket"}, "the kubelet's own socket"),
    ({"listen": "@/hard-link"}, "the kubelet's own socket"),
    ({"listen": "@/to-directory/kubelet.sock"}, "the kubelet's own socket"),
    ({"listen": "@/kubelet/device-plugins/kubelet.sock"}, "the kubelet's own socket"),
    ({"listen": "@/to-root/not-yet", "kubelet_socket": "@/kubelet/not-yet"}, "own socket"),
    ({"listen": "@/to-root/cpu_manager_state"}, "kubelet's own files"),
    ({"listen": "@/kubelet/device-plugins/shim.sock"}, "kubelet's own files"),
    ({"kubelet_socket": "@/kubelet"}, "is not a socket"),
    ({"kubelet_dir": "@/file"}, "is not a directory"),
    ({"listen": "@/holders"}, "the holders' directory"),
    ({"notify_file": "@/shim/holders"}, "its own path"),
    ({"notify_file": "@/file"}, "not an empty file"),
    ({"notify_file": "@/shim/kubelet.sock"}, "its own path"),
    ({"notify_file": "@/to-root/cpu_manager_state"}, "kubelet's own files"),
    ({"notify_file": "@/kubelet/pods/new"}, "kubelet's own files"),
    ({"notify_file": "@/shim"}, "its own path"),
    ({"notify_dir": "@/shim/kubelet.sock"}, "its own path"),
    ({"notify_dir": "@/nfd", "listen": "@/nfd/device-plugins"}, "its own path"),
    ({"notify_dir": "@/to-root"}, "kubelet's own files"),
    ({"notify_dir": "@/kubelet/device-plugins"}, "kubelet's own files"),
    ({"notify_dir": "@/file"}, "not a writable directory"),
    ({"listen": "@/\x1b[2J\n/" + "x" * 100}, "\\x1b[2J\\n"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=lambda value: ascii(value)[:50])
async def test_mistake(node, capsys, monkeypatch, mistake, message):
    prepare(node.directory)
    before = inventory(node.directory)
    words = [word.replace("@", str(node.directory)) for word in arguments(node.flags | mistake)]
    # In a thread the command runs as it does alone, less the half second of its imports.
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logs, "configure", lambda *_: None)
    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_signal_handler", lambda *_: None)
    assert await asyncio.to_thread(main, ["serve", *words]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert SECRET not in err
    assert inventory(node.directory) == before
    async with Client(node.kubelet.socket) as kubelet:
        assert await kubelet.names() == ["job", "web"]


async def test_a_bad_variable_is_named(node):
    environment = {**os.environ, "PODRESOURCES_SHIM_MAX_STALENESS": "soon"}
    status, _, err = await command("serve", *arguments(node.flags), env=environment)
    assert status == 2
    assert "PODRESOURCES_SHIM_MAX_STALENESS cannot be 'soon'" in err


async def test_a_port_in_use(node):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        http = f"--http=127.0.0.1:{taken.getsockname()[1]}"
        status, _, err = await command("serve", *arguments(node.flags), http)
    assert (status, err.count("\n")) == (2, 1)
    assert "choose another --http" in err
    assert not (node.directory / "shim").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_leads_with_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    heading, example, *_ = capsys.readouterr().out.splitlines()
    _, *words = example.partition(" > ")[0].replace("NODE", "node").split()
    assert (heading, build_parser().parse_args(words).command) == ("for example:", name)
