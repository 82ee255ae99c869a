import bz2
import codecs
import gzip
import io
import json
import lzma
import shutil

import pytest

from shim.sim import render
from shim.sim.managers import Container, Pod
from shim.sim.node import NAME
from shim.snapshots import archive, snapshot_format
from shim.snapshots.snapshot_format import DamagedError
from tests.support.harness import RECORDINGS, ROOT, SITUATIONS, arguments, command

RECORDING = RECORDINGS / "1.31.4/init-leftovers"
COMMANDS = ("zones", "pods", "doctor")


@pytest.fixture
def views(in_process):
    return lambda source: {
        name: json.loads(in_process(name, "--from", source, "-o", "json")[1]) for name in COMMANDS
    }


@pytest.fixture
def saved(tmp_path, in_process):
    assert in_process("snapshot", tmp_path / "saved", "--from", RECORDING)[0] == 0
    return tmp_path / "saved"


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_format_1_still_opens_whole(views):
    """The stored files never change."""
    stored = ROOT / "tests/snapshots/format-1"
    files = archive.read_directory(stored)
    twins = {"list.json", "allocatable.json"}
    assert {str(path.relative_to(stored)) for path in contents(stored)} == files.keys() | twins
    found = snapshot_format.parse(files)
    assert (found.name, found.node.name, found.problems) == ("numa-node", "numa-node", [])
    assert (len(found.pods), len(found.reply.entries), len(found.checkpoints)) == (7, 7, 2)
    assert (len(found.topology), len(found.allocatable.cpus)) == (16, 15)
    assert found.cgroups.leaves
    cpu, memory, *_ = views(stored)["zones"]["zones"]
    assert (cpu["hidden"], cpu["free"], memory["wrongly_held"]) == (4, 0, 512 * 2**20)


@pytest.mark.parametrize("situation", SITUATIONS)
def test_what_is_left_out_changes_no_result(situation, tmp_path, in_process, views):
    in_process("snapshot", tmp_path / "copy", "--from", RECORDINGS / situation)
    assert views(tmp_path / "copy") == views(RECORDINGS / situation)


async def test_a_live_snapshot_reads_as_the_node_did_and_holds_no_secret(node, tmp_path):
    loader = node.run(Pod("loader", (Container("i", devices=2, role="init"), Container())))
    telling = render.pod_object(loader, NAME)
    telling["metadata"] |= {"annotations": {"name": "s3cret"}, "labels": {"uid": "s3cret"}}
    telling["spec"]["initContainers"][0] |= {"args": ["s3cret"], "env": [{"name": "s3cret"}]}
    telling["status"] |= {"message": "s3cret"}
    node.api.put(telling)
    flags = arguments({**node.flags, "cgroup_root": tmp_path})

    status, _, err = await command("snapshot", tmp_path / "new/dir", *flags)
    left_out = [line.partition(":")[0] for line in err.splitlines()]
    assert (status, left_out) == (
        0,
        [
            "left out cgroups.txt",
            "left out kubelet-config.json",
            "left out noderesourcetopology.json",
        ],
    )
    _, tar, _ = await command("snapshot", "-", *flags, text=False)
    for everything in (tar, b"".join(contents(tmp_path / "new").values())):
        assert b"loader" in everything
        assert not any(secret in everything for secret in (b"s3cret", b"c2VjcmV0", b"simulated"))
    for name in COMMANDS:
        expected = await command(name, *flags)
        assert await command(name, "--from", tmp_path / "new/dir") == expected
        assert await command(name, "--from", "-", stdin=gzip.compress(tar)) == expected


def test_nothing_is_overwritten(saved, in_process):
    before = contents(saved)
    for target in (saved, saved / "list.pb"):
        status, _, err = in_process("snapshot", target, "--from", RECORDINGS / SITUATIONS[0])
        assert (status, "never overwrite" in err) == (2, True)
    with pytest.raises(OSError, match="not empty"):  # As if it had filled after the check.
        archive.write_directory({"list.pb": b""}, saved)
    assert contents(saved.parent) == before


def test_an_interrupted_run_leaves_nothing(tmp_path):
    class Interrupted(dict):
        def items(self):
            yield "list.pb", b""
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        archive.write_directory(Interrupted(), tmp_path / "half")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_an_editor_saved_again_read_the_same(saved, views, encoding):
    expected = views(saved)
    for path, data in contents(saved).items():
        if path.suffix != ".pb":
            path.write_bytes(codecs.encode(data.decode().replace("\n", "\r\n"), encoding))
    assert views(saved) == expected


def test_pods_from_kubectl_read_the_same_even_with_other_nodes_pods(saved, views):
    expected = views(saved)
    items = json.loads((RECORDING / "pods.json").read_text())["items"]
    elsewhere = {
        "metadata": {"namespace": "x", "name": "far", "uid": "u"},
        "spec": {"nodeName": "other"},
        "status": {"phase": "Failed", "reason": "OutOfcpu"},
    }
    (saved / "pods.json").write_text(json.dumps({"kind": "List", "items": [*items, elsewhere]}))
    assert views(saved) == expected


def test_a_partial_snapshot_shows_what_it_can_and_says_what_it_lacks(saved, views):
    expected = views(saved)
    for name in ("snapshot.json", "list.pb", "allocatable.json"):
        (saved / name).unlink()
    assert views(saved) == expected
    shutil.rmtree(saved / "kubelet")
    (caveat,) = views(saved)["zones"]["caveats"]
    assert "Hidden holdings may be missing" in caveat


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("snapshot.json", b'{"format_version": 2}', "upgrade podresources-shim"),
        ("list.pb", b"", "checksum"),
        ("pods.json", b'{"items": [', "not readable JSON"),
        ("pods.json", b"{}", "no items"),
        ("node.json", b"[]", "Expected `object`, got `array`"),
        ("topology.json", b'{"0": "0-99999999999"}', "limit"),
        ("topology.json", b'{"0": "0-7", "1": "7-15"}', "CPU 7 in two zones"),
        ("node.json", b'{"items": []}', "kubectl get node NAME"),
        ("cgroups.txt", b"what\n", "line 1"),
        ("kubelet/cpu_manager_state", b"\x80", "not readable JSON"),
    ],
)
def test_a_damaged_or_newer_file_is_named(saved, in_process, name, content, cause):
    (saved / name).write_bytes(content)
    for each in COMMANDS:
        status, out, err = in_process(each, "--from", saved)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert f": {name}: " in err
        assert cause in err


def test_a_tar_stream_that_is_cut_anywhere_is_refused(saved, tmp_path, in_process):
    tar = archive.as_tar(archive.read_directory(saved))
    end_of_files = -(-len(tar.rstrip(b"\0")) // 512) * 512
    for length in range(0, end_of_files, 256):
        (tmp_path / "cut.tar").write_bytes(tar[:length])
        assert in_process("zones", "--from", tmp_path / "cut.tar")[0] == 2, length


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_damaged_compressed_archive_is_never_misread(saved, compress):
    files = archive.read_directory(saved)
    packed = compress(archive.as_tar({f"tmp/a/b/{name}": data for name, data in files.items()}))

    def read(data):
        try:
            return archive.read_tar(io.BufferedReader(io.BytesIO(data)))
        except DamagedError:
            return None

    assert read(packed) == files
    for at in range(0, len(packed), 23):
        assert read(packed[:at] + bytes([packed[at] ^ 4]) + packed[at + 1 :]) in (None, files)
        assert read(packed[:at]) is None


def test_a_newer_snapshot_with_other_files_asks_for_an_upgrade(tmp_path, in_process):
    (tmp_path / "snapshot.json").write_text('{"format_version": 2}')
    assert "upgrade podresources-shim" in in_process("zones", "--from", tmp_path)[2]


def test_the_current_directory_is_not_replaced(tmp_path, in_process, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, err = in_process("snapshot", ".", "--from", RECORDING)
    assert (status, "name a new directory" in err) == (2, True)
