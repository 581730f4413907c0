"""Threads, forks, processes, and many coroutines."""

import asyncio
import gc
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jobs
import pytest

from tests.support.waiting import PATIENCE
from warlockd import AsyncClient, Client, Unavailable

WEB_WORKER = """
import sys
from warlockd import Client, DuplicateTag

class Cache:
    def refresh(self):
        return LIMIT

def sweeper(kinds):
    return lambda: [kind for kind in kinds if kind in {"a", "b", "c", "d"}]

LIMIT = 5
client = Client(sys.argv[1]).connect()
print(flush=True)
sys.stdin.read()
try:
    print(client.exec_delay(3600, "jobs:nothing", tag="only-one"))
except DuplicateTag as error:
    print(error.task_id)
print(client.interval(3600, "jobs:nothing"))
print(client.interval(3600, "jobs:nothing", tag="tagged"))
print(client.interval(3600, lambda: print(LIMIT)))
print(client.interval(3600, sweeper(["a", "z"])))
print(client.interval(3600, Cache.refresh))
"""


def open_sockets():
    links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    return {target for link in links if os.path.islink(link) and "socket" in (target := os.readlink(link))}


def test_eight_processes_register_the_same_things_once(shared):
    argv, pipes = [sys.executable, "-c", WEB_WORKER, shared.socket], {"stdin": -1, "stdout": -1, "text": True}
    workers = [
        subprocess.Popen(argv, env={**os.environ, "PYTHONHASHSEED": str(seed)}, **pipes) for seed in range(8)
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    answers = []
    for worker in workers:
        with worker:
            answers.append(worker.stdout.read().split())
    assert [len(set(ids)) for ids in zip(*answers, strict=True)] == [1] * 6


def test_threads_share_a_client(client):
    def work(number):
        task_id = client.exec_delay(3600, jobs.nothing, priority=number)
        return client.get(task_id).priority

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(200))) == list(range(200))


def test_closing_a_stream_ends_another_threads_loop(client):
    events = client.subscribe("never")
    with ThreadPoolExecutor() as pool:
        listening = pool.submit(list, events)
        client.status()
        events.close()
        assert listening.result(PATIENCE) == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_share_a_client_and_spare_the_parents_streams(shared):
    client, other, loop = (
        Client(shared.socket).connect(),
        AsyncClient(shared.socket),
        asyncio.new_event_loop(),
    )
    loop.run_until_complete(other.connect())
    events = client.subscribe("task.started")

    def is_undisturbed(number, run):
        ids = [client.exec_delay(3600, jobs.nothing, priority=number) for _ in range(10)]
        return all(client.get(each).priority == run(other.get(each)).priority == number for each in ids)

    children = []
    for number in range(4):
        if not (pid := os.fork()):
            try:
                events.close()
                os._exit(0 if is_undisturbed(number, asyncio.run) else 1)
            finally:
                os._exit(2)
        children.append(pid)
    assert is_undisturbed(9, loop.run_until_complete)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
    task_id = client.exec(jobs.nothing)
    assert events.next(PATIENCE).task_id == task_id
    loop.close()


def test_many_calls_fly_on_one_connection(relay):
    async def main():
        async with AsyncClient(relay.path) as client:
            slow_id = await client.exec_delay(3600, jobs.nothing)
            slow = asyncio.create_task(client.wait(slow_id))
            big = "x" * 5000  # Together they overfill the socket's buffer.
            ids = await asyncio.gather(
                *(client.exec_delay(3600, jobs.echo, [big], priority=n) for n in range(300))
            )
            tasks = await asyncio.gather(*map(client.get, ids))
            assert [task.priority for task in tasks] == list(range(300))
            assert not slow.done()
            await client.cancel_task(slow_id)
            assert (await slow).status == "cancelled"

    asyncio.run(main())
    assert relay.connections == 1


def test_cancelling_calls_at_any_point_disturbs_no_other(relay):
    async def main():
        chance = random.Random(1)
        async with AsyncClient(relay.path) as client:
            task_id = await client.exec_delay(3600, jobs.nothing)
            for _ in range(40):
                doomed = [
                    asyncio.create_task(client.wait(task_id)),
                    asyncio.create_task(client.exec_delay(3600, jobs.echo, ["x" * 300_000])),
                ]
                spared = asyncio.create_task(client.get(task_id))
                for _ in range(chance.randrange(6)):
                    await asyncio.sleep(0)
                for call in doomed:
                    call.cancel()
                await asyncio.gather(*doomed, return_exceptions=True)
                assert (await spared).id == task_id
            assert client._link.reuse()._inboxes == {}

    asyncio.run(main())
    assert relay.connections == 1


def test_closing_fails_the_calls_in_flight(shared):
    async def main():
        client = AsyncClient(shared.socket)
        waiting = asyncio.create_task(client.wait(await client.exec_delay(3600, jobs.nothing)))
        await client.status()
        await client.close()
        with pytest.raises(Unavailable, match="was closed"):
            await waiting
        assert (await client.status())["pid"] == shared.pid

    asyncio.run(main())


def test_each_event_loop_has_one_connection(relay):
    client = AsyncClient(relay.path)

    async def main():
        return {(await client.request("ping"))["version"] for _ in range(30)}

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: asyncio.run(main()), range(8)))
    assert relay.connections == 8


def test_a_slow_subscriber_misses_nothing(shared):
    def flood():
        import warlockd

        for number in range(5000):
            warlockd.current().trigger("flood", number)

    async def main():
        async with AsyncClient(shared.socket) as client, client.subscribe("flood") as events:
            await client.wait(await client.exec(flood), PATIENCE)
            return [(await events.next(PATIENCE)).data for _ in range(5000)]

    assert asyncio.run(main()) == list(range(5000))


def test_clients_leave_no_socket_and_no_warning_even_if_never_closed(shared, recwarn):
    async def main():
        client = await AsyncClient(shared.socket).connect()
        await client.subscribe()

    async def in_a_long_lived_loop():
        before = open_sockets()
        await main()
        assert open_sockets() <= before

    gc.collect()
    recwarn.clear()
    before = open_sockets()
    Client(shared.socket).connect().subscribe()
    with Client(shared.socket) as closed:
        closed.connect()
    asyncio.run(in_a_long_lived_loop())
    assert open_sockets() <= before
    gc.collect()
    assert not recwarn.list
