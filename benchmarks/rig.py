"""What every benchmark needs: a scratch folder, processes, stamps from tasks, and tables."""

import contextlib
import os
import select
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.waiting import descendants_of

APPS = Path(__file__).parent / "apps"
sys.path.insert(0, str(APPS))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The peers were compiled as they were installed.


class Rig(contextlib.ExitStack):
    """A folder on a real disk, and the processes started in it. Leaving it ends them all."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp")))
        self.pipe = str(self.folder / "stamps")
        os.mkfifo(self.pipe)
        self._stamps = os.open(self.pipe, os.O_RDWR)
        self.callback(os.close, self._stamps)
        self.processes = []
        os.environ["BENCH_FOLDER"] = str(self.folder)

    def spawn(self, *argv, **variables):
        """Its log goes to a file, as a service's would."""
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(argv, cwd=APPS, stdout=log, stderr=log, env=os.environ | variables)
        self.processes.append(process)
        self.callback(_kill_tree, process)
        return process

    def stamps(self, count):
        """When each of the next tasks began, and when it was due."""
        data = b""
        while len(data) < 16 * count:
            if not select.select([self._stamps], [], [], 60)[0]:
                raise TimeoutError(f"a task never ran:\n{(self.folder / 'log').read_text()[-3000:]}")
            data += os.read(self._stamps, 16 * count - len(data))
        return list(struct.iter_unpack("dd", data))

    def pids(self):
        live = [process.pid for process in self.processes if process.poll() is None]
        return [pid for root in live for pid in (root, *descendants_of(root))]

    def memory(self):
        """The PSS of all its processes, in MB."""
        return sum(_field(Path(f"/proc/{pid}/smaps_rollup"), "Pss:") for pid in self.pids()) / 1024

    def switches(self):
        threads = [thread for pid in self.pids() for thread in Path(f"/proc/{pid}/task").iterdir()]
        return sum(_field(thread / "status", "voluntary_ctxt_switches:") for thread in threads)


def _field(file, name):
    return next(int(line.split()[1]) for line in file.read_text().splitlines() if line.startswith(name))


def _kill_tree(process):
    if process.poll() is None:
        for pid in (process.pid, *descendants_of(process.pid)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


def seconds(deed):
    began = time.perf_counter()
    deed()
    return time.perf_counter() - began


def median_ms(deed, times):
    return statistics.median(seconds(deed) for _ in range(times)) * 1000


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def figure(value):
    if isinstance(value, str):
        return value
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(headings, rows):
    """As Markdown, ready for docs/performance.md."""
    print(f"\n| {' | '.join(headings)} |\n|---|{'---:|' * (len(headings) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(figure, row))} |", flush=True)
