import contextlib
import os
import re
import socket
import subprocess
import sys

import pytest

from tests.support.waiting import PATIENCE
from warlockd.host.sinks import JournalSink, StreamSink
from warlockd.model import Level, printable

FLOOD_STANDARD_ERROR = """
import os
from warlockd.host.sinks import standard_sink
from warlockd.model import Level
sink = standard_sink()
sink.add(0, Level.INFO, ["x" * 1000] * 2000, {})
sink.drain(0.05)
print(type(sink).__name__, sink.held > 0, os.get_blocking(2))
"""


def listen(address):
    journal = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    journal.bind(address)
    journal.settimeout(PATIENCE)
    return journal


def receive(journal):
    datagram = journal.recv(2**18).decode()
    assert datagram.endswith("\n")
    return dict(line.split("=", 1) for line in datagram[:-1].split("\n"))


@pytest.fixture
def journal(tmp_path_factory):
    with listen(str(tmp_path_factory.mktemp("j") / "socket")) as journal:
        yield journal


@pytest.mark.parametrize(("level", "priority"), list(zip(sorted(Level), "76543", strict=True)))
def test_each_line_is_an_entry_with_its_priority_and_fields(journal, level, priority):
    sink = JournalSink(journal.getsockname())
    sink.add(0, level, ["one", "two=✓"], {"WARLOCKD_TAG": "a=b"})
    sink.flush()
    common = {"PRIORITY": priority, "SYSLOG_FACILITY": "3", "SYSLOG_IDENTIFIER": "warlockd"}
    assert receive(journal) == {**common, "WARLOCKD_TAG": "a=b", "MESSAGE": "one"}
    assert receive(journal) == {**common, "WARLOCKD_TAG": "a=b", "MESSAGE": "two=✓"}
    assert sink.held == 0


def test_the_largest_entry_that_the_log_makes_fits_a_datagram(journal):
    line, value = printable("\u2028" * 16384), printable("\u2028" * 4096)
    sink = JournalSink(journal.getsockname())
    sink.add(0, Level.INFO, [line], {"WARLOCKD_TAG": value, "WARLOCKD_APP": value})
    sink.flush()
    assert receive(journal)["MESSAGE"] == line


def test_a_full_journal_is_waited_for_and_nothing_is_lost(journal):
    sink = JournalSink(journal.getsockname())
    sink.add(0, Level.INFO, [f"{number:5000}" for number in range(5000)], {})
    sink.drain(0.01)
    assert sink.held
    for number in range(5000):
        sink.flush()
        assert int(receive(journal)["MESSAGE"].strip()) == number
    assert sink.held == 0


def test_a_journal_that_went_away_is_found_again(journal):
    address = journal.getsockname()
    sink = JournalSink(address)
    journal.close()
    os.unlink(address)
    sink.add(0, Level.INFO, ["lost"], {})
    sink.flush()
    assert sink.held == 0
    with listen(address) as successor:
        sink.add(0, Level.INFO, ["received"], {})
        sink.flush()
        assert receive(successor)["MESSAGE"] == "received"


def test_a_stream_gets_time_and_level_and_a_full_pipe_loses_nothing():
    reader, writer = os.pipe()
    sink = StreamSink(writer)
    sink.add(1_800_000_000.25, Level.WARN, ["é" * 100_000, "last"], {})
    text = b""
    while sink.held:
        sink.flush()
        text += os.read(reader, 2**20)
    os.close(reader)
    os.close(writer)
    assert re.fullmatch(r"(2027-01-1\d \d\d:\d\d:00\.250 WARN   )é{100000}\n\1last\n", text.decode())


@pytest.mark.parametrize("connect", [os.pipe, os.openpty], ids=["pipe", "terminal"])
def test_standard_error_that_nobody_reads_never_blocks(connect):
    with contextlib.ExitStack() as stack:
        reader, writer = connect()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        # As inherited from a service that has since pointed standard error elsewhere.
        variables = {**os.environ, "JOURNAL_STREAM": "1:1"}
        argv = [sys.executable, "-c", FLOOD_STANDARD_ERROR]
        printed = subprocess.check_output(argv, stderr=writer, env=variables, timeout=PATIENCE)
    assert printed == b"StreamSink True True\n"
