"""The kubelet's checkpoints, kept parsed. While one is bad, its last good content stands."""

import asyncio
import logging
from collections.abc import Hashable
from typing import NamedTuple

from shim.base.errors import FormatError
from shim.base.kubelet_files import CHECKPOINTS, DEVICES, CheckpointFile
from shim.kubelet import checkpoint_format
from shim.kubelet.checkpoint_files import Readings, Source
from shim.kubelet.checkpoint_reader import MISSING, OK, UNREADABLE, Reading
from shim.model.checkpoints import Checkpoints, merge

log = logging.getLogger(__name__)

_NONE = Checkpoints()
_LARGE = 2**17  # Parsing more than this would hold up other calls.


class Current(NamedTuple):
    checkpoints: Checkpoints
    unreadable: Hashable  # Changes with each write to an unreadable file: it may be an admission.
    device_file: Hashable | None  # Changes with each write of the device checkpoint, if any.


class _Parsed(NamedTuple):
    reading: Reading
    state: str
    error: str
    content: Checkpoints

    @property
    def is_stale(self) -> bool:
        return self.state == UNREADABLE or (self.state == MISSING and self.content is not _NONE)


class CheckpointCache:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._parsed: dict[CheckpointFile, _Parsed] = {}
        self._parsers = {file: checkpoint_format.Parser(file) for file in CHECKPOINTS}
        self._current = Current(Checkpoints(), (), None)
        self._parsing = asyncio.Lock()

    @property
    def states(self) -> dict[str, str]:
        return {f.name: self._parsed[f].state if self._parsed else MISSING for f in CHECKPOINTS}

    @property
    def readings(self) -> Readings:
        """The latest reading of each file. A file that does not parse counts as unreadable."""
        return {
            f: p.reading._replace(state=p.state, error=p.error) for f, p in self._parsed.items()
        }

    async def read(self) -> Current:
        """The checkpoints as they are now. A file is parsed again only when it has changed."""
        readings = await self.source.read()
        async with self._parsing:
            parsed = {file: await self._parse(file, each) for file, each in readings.items()}
            if any(parsed[file] is not self._parsed.get(file) for file in parsed):
                self._note(parsed)
                if all(each.state == MISSING for each in parsed.values()):
                    name = self.source.name(CHECKPOINTS[0])
                    log.info("there is no checkpoint such as %s; is that the kubelet's root?", name)
            return self._current

    def _note(self, parsed: dict[CheckpointFile, _Parsed]) -> None:
        """The merged value stays the same object for as long as it can, and so does a decision."""
        merged = self._current.checkpoints
        contents = [each.content for each in parsed.values()]
        stale = frozenset(file.name for file, each in parsed.items() if each.is_stale)
        if (tuple(contents), stale) != (merged.parts, merged.stale):
            merged = merge(contents, stale, earlier=merged)
        stamps = [p.reading.stamp if p.state == UNREADABLE else None for p in parsed.values()]
        devices = parsed[DEVICES].reading
        device_file = None if devices.state == MISSING else hash(devices)
        self._current, self._parsed = Current(merged, tuple(stamps), device_file), parsed

    async def _parse(self, file: CheckpointFile, reading: Reading) -> _Parsed:
        before = self._parsed.get(file)
        if before and before.reading == reading:
            return before
        state, error, content = reading.state, reading.error, before.content if before else _NONE
        try:
            if state == OK and len(reading.data) > _LARGE:
                content = await asyncio.to_thread(checkpoint_format.parse, file, reading.data)
            elif state == OK:
                content = self._parsers[file].parse(reading.data)
        except FormatError as refusal:
            state, error = UNREADABLE, str(refusal)
        was_unreadable = before is not None and before.state == UNREADABLE
        if state == UNREADABLE and not was_unreadable:
            log.warning(
                "cannot use %s: %s; until it is back, what new pods hold unlisted is not known",
                *(self.source.name(file), error),
            )
        elif was_unreadable and state != UNREADABLE:
            log.info("%s is no longer unreadable", self.source.name(file))
        return _Parsed(reading, state, error, content)
