"""Making a fork server's process, and the descriptors that join the daemon to it and to its runners.

The daemon makes every channel and pipe itself, because a descriptor of a user's choosing could block it.
"""

import _socket
import os
import socket
import struct
from functools import partial
from importlib.util import find_spec

import msgspec

import warlockd
from warlockd.execution.specs import ProcessSpec, Setup
from warlockd.host.processes import Launch, spawn
from warlockd.protocol import MAX_MESSAGE
from warlockd.runner.environment import read_env_file
from warlockd.runner.libc import memory_file
from warlockd.runner.trust import AppUser

_PACKAGE = os.path.dirname(warlockd.__file__)
_pack_fds = struct.Struct("2i").pack


def spawn_fork_server(spec: ProcessSpec) -> tuple[int, socket.socket, int]:
    """Returns the pid, and the daemon's ends of the channel and the output pipe. Raises OSError."""
    launch = Launch(
        [spec.python, f"{_PACKAGE}/runner/start.py"],
        spec.environment(),
        spec.account if spec.account.uid != os.geteuid() else None,
        spec.nice,
        spec.umask,
        spec.no_new_privs,
        partial(_before_exec, spec),
    )
    channel, output, far_channel, far_output = _connect(socket.SOCK_SEQPACKET, spec)
    try:
        with open(os.devnull, "rb", buffering=0) as null, open(memory_file(), "wb", buffering=0) as setup:
            setup.write(msgspec.json.encode(_build_setup(spec)))
            pid = spawn(launch, [null.fileno(), far_output, far_output, far_channel, setup.fileno()])
    except BaseException:
        _close(channel, output)
        raise
    finally:
        _close(far_channel, far_output)
    near = socket.socket(fileno=channel)
    near.setblocking(False)
    return pid, near, output


def request_fork(fork_server: socket.socket, spec: ProcessSpec) -> tuple[int, int]:
    """Returns the daemon's ends of the new runner's channel and output pipe. Raises OSError."""
    channel, output, far_channel, far_output = _connect(_socket.SOCK_STREAM, spec)
    try:
        far_fds = _pack_fds(far_channel, far_output)
        fork_server.sendmsg([b"fork"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, far_fds)])
    except BaseException:
        _close(channel, output)
        raise
    finally:
        _close(far_channel, far_output)
    return channel, output


def _before_exec(spec: ProcessSpec, variables: dict[str, str]) -> dict[str, str]:
    """Runs in the new process, as its user. Returns the variables for the interpreter."""
    if spec.base or spec.app_user:
        # A relative path in a variable must not mean the daemon's directory. A failure is reported later.
        os.chdir(spec.directory if os.access(f"{spec.directory}/.", os.X_OK) else "/")
    if not spec.app_user:
        return variables
    app_user, from_file = AppUser(*spec.app_user), {}
    app_user.refuse(spec.directory)
    if spec.env_file:
        app_user.refuse(spec.env_file)
        from_file = read_env_file(spec.env_file)
    app_user.check_interpreter(spec.python, variables | from_file | dict(spec.overrides))
    return app_user.without_own_code(variables)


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
        app_user=spec.app_user,
    )


def _connect(kind: int, spec: ProcessSpec) -> tuple[int, int, int, int]:
    """Makes a channel and an output pipe. Returns the daemon's end of each, and then the two far ends."""
    near, far = _socket.socketpair(_socket.AF_UNIX, kind)
    try:
        reader, writer = os.pipe()
    except OSError:
        _close(near.detach(), far.detach())
        raise
    near.setblocking(False)
    os.set_blocking(reader, False)
    fds = near.detach(), reader, far.detach(), writer
    if spec.account.uid != os.geteuid():
        try:
            os.fchown(writer, spec.account.uid, -1)  # Only the pipe's owner may open it as /dev/stdout.
        except OSError:
            _close(*fds)
            raise
    return fds


def _close(*fds: int) -> None:
    for fd in fds:
        os.close(fd)
