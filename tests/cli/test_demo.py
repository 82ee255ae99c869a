import re
import shlex
import signal

from tests.support.harness import COMMAND, Client, command, process


async def test_the_demo_shows_both_faults_and_exits():
    status, out, err = await command("demo", "--once")
    assert (status, err) == (0, "")
    assert re.search(r"^job-1 +zone 0: memory 768Mi +not listed$", out, re.MULTILINE)
    assert re.search(r"^loader +zone 1: cpu 2, .+zone 1: cpu 6, ", out, re.MULTILINE)
    assert re.search(r"^1 +cpu +█+▓+·+ +8 +6 +2$", out, re.MULTILINE)
    assert "Now it would be rejected with TopologyAffinityError." in out
    assert "default/loader holds 6, 4 of it hidden" in out
    # Two pods of 5 CPUs leave a node 5 in all, and its zones 2 and 3.
    assert re.search(r"^4 +rejected by node-a +waits: no NUMA zone has 4 cpu$", out, re.MULTILINE)
    assert re.search(r" 6 run, 3 rejected, 3 wait +9 run, 0 rejected, 3 wait$", out, re.MULTILINE)


async def test_the_demo_serves_the_commands_that_it_suggests_and_cleans_up():
    async with process(*COMMAND, "demo") as demo:
        out = (await demo.stdout.readuntil(b"--sysfs=") + await demo.stdout.readline()).decode()
        kubelet, shim = re.findall(r"knit podres -R unix://(\S+) list", out)
        async with Client(kubelet) as before, Client(shim) as after:
            assert await before.names() == ["greedy", "job-1", "job-2", "loader", "web"]
            assert await after.names() == ["loader", "web"]
        invited = shlex.split(out[out.index("podresources-shim pods") :].replace("\\\n", ""))
        assert (await command(*invited[1:]))[1].count("drop: terminated") == 3
        demo.send_signal(signal.SIGINT)
        assert await demo.wait() == 0
        assert not after.path.parents[2].exists()
