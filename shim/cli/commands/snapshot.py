"""`snapshot`: saves what the other commands read, and nothing more."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from shim.base.errors import FaultError, UsageError
from shim.base.text import printable
from shim.cli import output, values, where
from shim.core.model.snapshot import KUBELET_CONFIG, LIST, PODS
from shim.formats import snapshot
from shim.sources import archive

EXAMPLES = ("--node NODE - > node.tar",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR [FLAGS]"
    parser.add_argument("target", metavar="DIR", help="a new directory, or - for tar on stdout")
    where.add_arguments(parser, many=False, kubelet_settings=True)


def run(arguments: argparse.Namespace) -> int:
    target = _check_target(arguments.target)
    found, inspection = where.Where(arguments).read(check_setup=True)
    node = inspection.snapshot
    if node.reply is None and node.pods is None:
        raise UsageError(f"nothing to save: {node.why_missing(LIST)}; {node.why_missing(PODS)}")
    settings = node.settings or inspection.options.names
    config = inspection.kubelet_config
    kept = replace(node, settings=settings, kubelet_config=config if config.knows_options else None)
    files = snapshot.for_sharing(found, kept)
    missing = dict(node.missing)
    if inspection.configz_failure:
        missing[KUBELET_CONFIG] = inspection.configz_failure
    if target:
        _save(files, target)
    else:
        sys.stdout.buffer.write(archive.as_tar(files))
    for name, why in missing.items():
        print(printable(f"left out {name}: {why}"), file=sys.stderr)
    if target and arguments.output == "json":
        output.show_json({"path": str(target), "files": list(files), "missing": missing})
    elif target:
        output.show(output.plain(f"Saved {len(files)} files in {target}"))
    return 0


def _save(files: snapshot.Files, target: Path) -> None:
    try:
        archive.write_directory(files, target)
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
