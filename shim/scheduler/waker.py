"""Between calls, offers the room that has come to the waiting pods, and wakes those that get it."""

import asyncio
import logging
from typing import NoReturn

from shim.kube.apiserver import ApiError
from shim.program.clock import time_for
from shim.scheduler.pending import PendingPod
from shim.scheduler.queue import Queue
from shim.scheduler.writes import Writer, has_gone

log = logging.getLogger(__name__)

_WAKE_UPS_AT_ONCE = 16


async def offer_room(queue: Queue) -> NoReturn:
    timing = queue.cluster.timing
    while True:
        queue.tick()
        has_time = time_for(timing.tick)
        while queue.offer_room(time_for(timing.judging_slice)) and has_time():
            await asyncio.sleep(0)
        await asyncio.sleep(timing.tick if has_time() else 0)


async def wake_pods(queue: Queue, writer: Writer) -> NoReturn:
    async def wake(pod: PendingPod) -> None:
        try:
            await writer.wake(pod)
        except ApiError as error:
            if has_gone(error):
                queue.forget([pod.uid])
                return
            log.warning("cannot wake %s: %s", pod.key, error)
            await asyncio.sleep(queue.cluster.timing.backoff[0])
            if pod.uid in queue.pods and not pod.has_passed:
                queue.waiting.wake_again(pod)

    while True:
        if due := queue.waiting.take_pods_to_wake(_WAKE_UPS_AT_ONCE):
            await asyncio.gather(*map(wake, due))
        else:
            await asyncio.sleep(queue.cluster.timing.tick)
