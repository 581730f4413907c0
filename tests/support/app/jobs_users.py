"""Tasks that tell whom they run as."""

import os
import sys

import warlockd


def identity():
    with open("/proc/self/status") as file:
        status = dict(line.split(":", 1) for line in file)
    return {
        "uids": sorted(set(os.getresuid())),
        "gids": sorted(set(os.getresgid())),
        "groups": sorted(os.getgroups()),
        "capabilities": sum(int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb")),
    }


def write_to_devices():
    for device in ("/dev/stdout", "/dev/stderr"):
        with open(device, "w") as file:
            print(device, file=file)


def submit_another():
    return warlockd.Client().exec("jobs_users:identity")


def describe_interpreter():
    import only_here

    return [os.getuid(), list(sys.version_info[:2]), only_here.NAME]


def shout(secret):
    print(secret)
    warlockd.current().trigger("shouted", secret)
    raise ValueError(secret)


def repeat(failure):
    return {**failure, "uid": os.getuid()}
