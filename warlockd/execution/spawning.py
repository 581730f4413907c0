"""Making a fork server's process, and the descriptors that join the daemon to it and to its runners.

The daemon makes every channel and pipe itself, because a descriptor of a user's choosing could block it.
"""

import os
import socket
import struct
from contextlib import ExitStack
from importlib.util import find_spec

import msgspec

import warlockd
from warlockd.execution.specs import ProcessSpec, Setup
from warlockd.host.processes import spawn
from warlockd.protocol import MAX_MESSAGE
from warlockd.runner.libc import memory_file

_PACKAGE = os.path.dirname(warlockd.__file__)


def spawn_fork_server(spec: ProcessSpec) -> tuple[int, socket.socket, int]:
    """Returns the pid, and the daemon's ends of the channel and the output pipe. Raises OSError."""
    with ExitStack() as theirs, ExitStack() as ours:
        channel, output, (far_channel, far_output) = _connect(socket.SOCK_SEQPACKET, spec, ours, theirs)
        null = theirs.enter_context(open(os.devnull, "rb", buffering=0))
        setup_file = theirs.enter_context(open(memory_file(), "wb", buffering=0))
        setup_file.write(msgspec.json.encode(_build_setup(spec)))
        pid = spawn(
            [spec.python, f"{_PACKAGE}/runner/start.py"],
            spec.environment(),
            [null.fileno(), far_output, far_output, far_channel, setup_file.fileno()],
            spec.account if spec.account.uid != os.geteuid() else None,
            spec.nice,
        )
        ours.pop_all()
    return pid, channel, output


def request_fork(fork_server: socket.socket, spec: ProcessSpec) -> tuple[int, int]:
    """Returns the daemon's ends of the new runner's channel and output pipe. Raises OSError."""
    with ExitStack() as theirs, ExitStack() as ours:
        channel, output, far_fds = _connect(socket.SOCK_STREAM, spec, ours, theirs)
        fork_server.sendmsg([b"fork"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("2i", *far_fds))])
        ours.pop_all()
    return channel.detach(), output


def _build_setup(spec: ProcessSpec) -> Setup:
    cloudpickle = find_spec("cloudpickle")
    assert cloudpickle and cloudpickle.origin
    return Setup(
        directory=spec.directory,
        path=spec.path,
        env_file=spec.env_file,
        overrides=dict(spec.overrides),
        preload=spec.preload,
        by_value=spec.by_value,
        supplied={
            "warlockd": os.path.dirname(_PACKAGE),
            "cloudpickle": os.path.dirname(os.path.dirname(cloudpickle.origin)),
        },
        max_message=MAX_MESSAGE,
    )


def _connect(
    kind: int, spec: ProcessSpec, ours: ExitStack, theirs: ExitStack
) -> tuple[socket.socket, int, tuple[int, int]]:
    """Makes a channel and an output pipe. Returns the daemon's end of each, and then the two far ends."""
    near, far = socket.socketpair(socket.AF_UNIX, kind)
    ours.callback(near.close)
    theirs.callback(far.close)
    reader, writer = os.pipe()
    ours.callback(os.close, reader)
    theirs.callback(os.close, writer)
    near.setblocking(False)
    os.set_blocking(reader, False)
    if spec.account.uid != os.geteuid():
        os.fchown(writer, spec.account.uid, -1)  # Only the pipe's owner may open it as /dev/stdout.
    return near, reader, (far.fileno(), writer)
