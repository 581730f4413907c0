"""The command line as a user meets it: in this process for speed, or in a real one on a real terminal."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time

from click.testing import CliRunner

from tests.support.daemon import APP
from tests.support.waiting import PATIENCE
from warlockd.cli import group

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


def invoke(daemon, *arguments, status=0):
    """The result has `stdout` and `stderr`."""
    arguments = [str(argument) for argument in arguments]
    arguments[1:1] = ["--config", str(daemon.config_file)]
    result = CliRunner().invoke(group, arguments, prog_name="warlockd", catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def printed(daemon, *arguments, status=0):
    return invoke(daemon, *arguments, status=status).stdout


def complaint(daemon, *arguments, status=1):
    return invoke(daemon, *arguments, status=status).stderr


def as_json(daemon, command, *arguments, status=0):
    return json.loads(printed(daemon, command, "--json", *arguments, status=status))


def spawn(daemon, *arguments, env=(), **options):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")
    }
    environment |= {"WARLOCKD_SOCKET": daemon.socket, "TERM": "xterm", "PYTHONUTF8": "1", **dict(env)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": APP, **options}
    # A test run in the background may have been told to ignore Ctrl-C, which its children would inherit.
    program = "import signal, warlockd.cli; signal.signal(2, signal.default_int_handler); warlockd.cli.main()"
    return subprocess.Popen([sys.executable, "-P", "-c", program, *arguments], env=environment, **options)


class Terminal:
    """A command on a pseudo-terminal."""

    def __init__(self, daemon, *arguments, width=100, height=30, env=()):
        self.fd, inner = pty.openpty()
        self._set_size(width, height)
        self.process = spawn(daemon, *arguments, env=env, stdin=inner, stdout=inner, stderr=inner)
        os.close(inner)
        self.raw = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def resize(self, width, height):
        self._set_size(width, height)
        self.process.send_signal(signal.SIGWINCH)

    def frame_where(self, condition):
        """The lines of the next whole screen of `top` that meets the condition."""
        deadline = time.monotonic() + PATIENCE
        while True:
            *frames, self.raw = self.raw.split(b"q to leave")
            for frame in frames:
                text = _ESCAPE.sub("", frame.decode().rpartition("\x1b[H")[2])
                if condition(text):
                    return text.splitlines()
                assert time.monotonic() < deadline, text
            assert self._read(), f"it ended on {frames}{self.raw}"

    def finish(self):
        """Its lines, without colours."""
        while self._read():
            pass
        self.process.wait(PATIENCE)
        return _ESCAPE.sub("", self.raw.decode()).splitlines()

    def _set_size(self, width, height):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def _read(self):
        assert select.select([self.fd], [], [], PATIENCE)[0], self.raw
        try:
            data = os.read(self.fd, 65536)
        except OSError:
            return False
        self.raw += data
        return bool(data)
