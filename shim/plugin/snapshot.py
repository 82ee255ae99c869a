"""`snapshot`: saves what the other commands read, and nothing more."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from shim.base.errors import FaultError, UsageError
from shim.base.text import printable
from shim.plugin import output, where
from shim.plugin.nodes import lists, stored
from shim.plugin.nodes.reading import Reading
from shim.program import values
from shim.snapshots import archive, snapshot_format
from shim.snapshots.snapshot import KUBELET_CONFIG, LIST, PODS

EXAMPLES = ("--node NODE - > node.tar", "--all-nodes fleet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR [FLAGS]"
    parser.add_argument("target", metavar="DIR", help="a new directory, or - for tar on stdout")
    where.add_arguments(parser, kubelet_settings=True)


def run(arguments: argparse.Namespace) -> int:
    target = _check_target(arguments.target)
    nodes, form = where.Where(arguments), output.Form.of(arguments)
    if nodes.is_many:
        if not target:
            raise UsageError("a tar stream is for one node; name a directory")
        return _save_all(nodes, target, form)
    files, missing = _for_sharing(nodes.read(check_setup=True))
    if target:
        with _writing(target):
            archive.write_directory(files, target)
    else:
        sys.stdout.buffer.write(archive.as_tar(files))
    for name, why in missing.items():
        print(printable(f"left out {name}: {why}"), file=sys.stderr)
    if target and form.is_document:
        form.dump({"path": str(target), "files": list(files), "missing": missing})
    elif target:
        output.show(output.plain(f"Saved {len(files)} files in {target}"))
    return 0


def _save_all(nodes: where.Where, target: Path, form: output.Form) -> int:
    with _writing(target), archive.staged(target) as staging:

        def save(reading: Reading) -> None:
            name = quote(reading.node.snapshot.name, safe="").lstrip(".") or "node"
            archive.write_directory(_for_sharing(reading)[0], staging / name)

        fleet = nodes.read_all(save)
        saved = lists.SavedNodes([*fleet.nodes.values()], fleet.failed, fleet.without_shim)
        (staging / stored.NODES).write_bytes(lists.encode_saved_nodes(saved))
    if form.is_document:
        form.dump({"path": str(target), "nodes": list(fleet.done), **output.unread(fleet)})
    else:
        summary = f"{output.how_many_read(fleet)}, and saved them in {target}"
        output.show(*output.failure_lines(fleet), output.plain(summary))
    return output.status_of(fleet)


def _for_sharing(reading: Reading) -> tuple[snapshot_format.Files, dict[str, str]]:
    """The files to save, and why each other file is missing."""
    found, inspection = reading
    node = inspection.snapshot
    if node.reply is None and node.pods is None:
        raise UsageError(f"nothing to save: {node.why_missing(LIST)}; {node.why_missing(PODS)}")
    settings = node.settings or inspection.options.names
    config = inspection.kubelet_config
    missing = dict(node.missing)
    if config.knows_options:
        missing.pop(KUBELET_CONFIG, None)
    saved = config if config.knows_options else None
    kept = replace(node, settings=settings, kubelet_config=saved, missing=missing)
    return snapshot_format.for_sharing(found, kept), missing


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FaultError(
            f"cannot write {target}: {error.strerror}; choose another place, or pass - for a tar"
            " stream"
        ) from None


def _check_target(text: str) -> Path | None:
    if text == "-":
        if sys.stdout.isatty():
            raise UsageError("a tar stream is not for a terminal; redirect it, and drop exec's -t")
        return None
    try:
        target = values.path(text)
        if os.path.lexists(target) and (
            target.is_symlink() or not target.is_dir() or any(target.iterdir())
        ):
            raise ValueError("it exists, and snapshots never overwrite; name a new directory")
        if target.exists() and target.samefile("."):
            raise ValueError("it would be replaced while you are in it; name a new directory")
    except (ValueError, OSError) as error:
        raise UsageError(f"cannot save to {text[:120]!r}: {error}") from None
    return target
