"""The extender's pure core on hard nodes, and behind a backlog of many shapes."""

import gc
import time
import tracemalloc
from functools import partial

from shim.scheduler.node import Stage
from tests.scheduler.rig import Rig
from tests.support.first_fit import Ask, FirstFit

HARD_NODES = {
    "8 zones with 16 GPUs": {"zones": 8, "gpus": 2, "policy": "best-effort"},
    "20,000 devices": {"gpus": 10_000},
    "80,000 devices": {"gpus": 40_000},
}


def timed(work):
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def with_pods_ending(machine):
    rig = Rig()
    kubelet = rig.add(**machine, pins_memory=True)
    for number in range(4):
        rig.submit(f"{number}", Ask(3, 1))
        kubelet.admit(f"{number}", [Ask(3, 1)])
        rig.update(f"{number}", node="n", stage=Stage.ENDING)
    rig.report()
    rig.submit("p", Ask(2, 1, is_init=True), Ask(9 if "zones" in machine else 2, 3), Ask(2, 1))
    return rig


def added_memory(work):
    gc.collect()
    tracemalloc.start()
    work()
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()
    return kept


def full_fleet(nodes):
    rig = Rig()
    for number in range(nodes):
        rig.add(f"n{number}").held[""] = range(1, 16), ()
        rig.report(f"n{number}")
    return rig


def let_wait(rig, shapes):
    for number in range(shapes):
        rig.submit(f"{number}", Ask(1 + number % 7), priority=number)
        rig.filter(f"{number}")


async def slowest():
    for name, machine in HARD_NODES.items():
        rig = with_pods_ending(machine)
        print(f"four pods ending, {name}: {timed(partial(rig.filter, 'p')):.0f} ms")

    rig = full_fleet(1000)
    print(
        f"500 waiting shapes on 1,000 nodes add {added_memory(lambda: let_wait(rig, 500)):.0f} MiB"
    )
    let_wait(rig := full_fleet(10), 30_000)
    rig.kubelets["n0"].held.clear()
    rig.report("n0")
    print(f"with 30,000 waiting shapes, room is given out in {timed(rig.wait):.0f} ms")

    def change_health():
        for number in range(10):
            rig.add("devices", FirstFit(gpus=10_000 - number))
            rig.filter("0", "devices")

    print(f"10 changes of health of 20,000 devices add {added_memory(change_health):.0f} MiB")
