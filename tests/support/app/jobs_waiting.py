"""Tasks that submit others, and wait for them."""

import asyncio
import contextlib
import os
import time

import warlockd
from warlockd import AsyncClient, Client


def count_down(depth, queue=None):
    if not depth:
        return 0
    client = Client()
    child = client.exec("jobs_waiting:count_down", [depth - 1, queue], queue=queue)
    return client.wait(child).result + 1


def fan_out(count):
    async def gather():
        async with AsyncClient() as client:
            ids = await client.exec_many("jobs:add", [[number, 1] for number in range(count)])
            return [task.result for task in await asyncio.gather(*map(client.wait, ids))]

    return asyncio.run(gather())


def wait_for(task_id=None):
    return Client().wait(task_id or warlockd.current().task_id).status


def wait_for_named(path):
    """For the task whose id turns up in the file."""
    while not os.path.lexists(path):
        time.sleep(0.005)
    return wait_for(os.readlink(path))


def succeed_itself(left, waits=False):
    """Queues its successor under its own tag, and goes on to its end."""
    client, this = Client(), warlockd.current()
    if left:
        follower = client.exec("jobs_waiting:succeed_itself", [left - 1], tag=this.tag, overwrite=True)
        if waits:
            client.wait(follower)
        return client.get(follower).status
    return None


def wait_while_unwinding():
    try:
        print("Hanging", flush=True)
        time.sleep(3600)
    finally:
        client = Client()
        with contextlib.suppress(TimeoutError):
            client.wait(child := client.exec("jobs:hang"), timeout=0.2)
        print("The child is", client.get(child).status)
