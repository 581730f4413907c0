"""The work that users really run, each at a usual size and at ten times that."""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys

from benchmarks.contenders import Warlockd
from benchmarks.rig import APPS, Rig, median_ms, print_table, seconds
from warlockd import AsyncClient, Client, Command

_COMMANDS = (
    ["--version"],
    ["status"],
    ["tasks"],
    ["schedules"],
    ["metrics"],
    ["exec", "--wait", "work:nothing"],
    ["next", "30 2 * * *"],
    ["history"],
    ["plan"],
    ["check"],
)


def finish(client, task_id):
    task = client.wait(task_id, 120)
    assert task.status == "complete", task.error


def many_tasks(name, action, count=200, **settings):
    """One from submit to result, and then many."""
    with Rig() as rig:
        client = Warlockd(rig, **settings).client
        single = median_ms(lambda: finish(client, client.exec(action)), min(50, count))

        def run(count):
            for task_id in [client.exec(action) for _ in range(count)][-2:]:
                finish(client, task_id)

        return [name, single, *(size / seconds(lambda size=size: run(size)) for size in (count, 10 * count))]


def django_tasks(count):
    """In an app that preloads the site, and with no app, in the caller's own context."""
    with Rig() as rig:
        daemon = Warlockd(rig, app={})
        variables = {"BENCH_DATABASE": str(rig.folder / "site.db"), "DJANGO_SETTINGS_MODULE": "django_site"}
        (apps := daemon.config_file.with_name("conf.d")).mkdir()
        app = {"path": str(APPS), "env": variables, "preload": ["django_work"]}
        (apps / "preloaded.json").write_text(json.dumps({"app": app}))
        daemon.client.request("reload")
        env = os.environ | variables | {"WARLOCKD_SOCKET": daemon.socket}
        argv = [sys.executable, APPS / "django_site.py", str(count)]
        figures = json.loads(subprocess.check_output(argv, env=env))
    return [
        ["A Django query, preloaded", *figures["preloaded"]],
        ["A Django query, with no configuration", *figures["default"]],
    ]


def _submit_and_wait(socket, count):
    client = Client(socket)
    for _ in range(count):
        finish(client, client.exec("work:nothing"))


def many_clients(daemon, count):
    fork = multiprocessing.get_context("fork")
    clients = [fork.Process(target=_submit_and_wait, args=[daemon.socket, 10]) for _ in range(count)]
    for client in clients:
        client.start()
    for client in clients:
        client.join()
        assert client.exitcode == 0


async def many_in_flight(daemon, count):
    async with AsyncClient(daemon.socket) as client:
        await asyncio.gather(*(client.exec_delay(3600, "work:nothing") for _ in range(count)))


def by_size(daemon):
    client = daemon.client
    cases = {
        "1 MB as argument and result": lambda n: finish(client, client.exec("work:echo", ["x" * 10**6 * n])),
        "A run that prints 100,000 lines": lambda n: finish(client, client.exec("work:chatter", [10**5 * n])),
        "64 clients at once, ten tasks each": lambda n: many_clients(daemon, 64 * n),
        "1,000 async submissions in flight": lambda n: asyncio.run(many_in_flight(daemon, 1000 * n)),
    }
    for name, case in cases.items():
        yield [name, *(median_ms(lambda case=case, n=n: case(n), 3) for n in (1, 10))]


def commands(daemon):
    def run(*argv):
        variables = os.environ | {"WARLOCKD_SOCKET": daemon.socket}
        subprocess.run(argv, cwd=daemon.rig.folder, env=variables, capture_output=True, check=True)

    yield ["Python alone", median_ms(lambda: run(sys.executable, "-c", ""), 9)]
    for words in _COMMANDS:
        name = " ".join(words[: 2 if words[0] == "exec" else 1])
        yield [f"`{name}`", median_ms(lambda words=words: run(sys.executable, "-m", "warlockd", *words), 9)]


def main(options):
    kinds = (
        lambda: many_tasks("Preloaded", "work:nothing"),
        lambda: many_tasks("No `preload`", "work:nothing", app={"path": str(APPS)}),
        lambda: many_tasks("The caller's own context", "work:nothing", app={}),
        lambda: many_tasks("A closure", lambda: None, app={}),
        lambda: many_tasks("A command", Command(["true"])),
    )
    headings = ["Kind of task", "Submit to result (ms)", "Tasks a second", "With ten times as many"]
    print_table(headings, [*(kind() for kind in kinds), *django_tasks(100)])
    with Rig() as rig:
        daemon = Warlockd(rig)
        print_table(["Load", "Takes (ms)", "Ten times as large (ms)"], by_size(daemon))
        print_table(["Command", "Takes (ms)"], commands(daemon))
