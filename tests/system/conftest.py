"""The package under a real systemd, on each Debian release. `make test-system` runs these."""

from pathlib import Path

import pytest

from tests.system.box import Box
from tests.system.roots import RELEASES

_HERE = Path(__file__).parent
_RESET = """
systemctl stop warlockd
systemctl revert warlockd
systemctl reset-failed
rm -rf /var/lib/warlockd /etc/warlockd/conf.d/* /tmp/work
mkdir --mode=1777 /tmp/work
cp /root/warlockd.toml /etc/warlockd/
journalctl --sync; journalctl --rotate; journalctl --vacuum-files=1
systemctl start warlockd
"""


def pytest_ignore_collect(config):
    """They need root and the built package, so they run only when asked for by name."""
    asked = [(config.invocation_params.dir / each.partition("::")[0]).resolve() for each in config.args]
    return None if any(each.is_relative_to(_HERE.resolve()) for each in asked) else True


@pytest.fixture(
    scope="session", params=[pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in RELEASES]
)
def release(request):
    return request.param


def _with_users(box):
    """alice is in the warlockd group, and bob is not."""
    box.run("useradd --create-home --groups warlockd alice; useradd --create-home bob")
    return box


@pytest.fixture(scope="session")
def installed(release):
    with Box(release) as box:
        box.install().run("cp /etc/warlockd/warlockd.toml /root/")
        yield _with_users(box)


@pytest.fixture
def box(installed):
    """The service just started, with the shipped config, no state and an empty journal."""
    installed.run(_RESET)
    yield installed
    _review_journal(installed)


@pytest.fixture
def bare(release):
    """A box of the test's own, without the package."""
    with Box(release) as box:
        yield box
        _review_journal(box)


@pytest.fixture
def fresh(bare):
    """A box of the test's own, in which the package has just been installed."""
    return _with_users(bare.install())


def _review_journal(box):
    """Prints the end of the journal, which pytest shows if the test has failed."""
    print(box.run("journalctl --sync; journalctl --quiet --lines=60"))
    assert not box.holds("journalctl --quiet --priority=err --grep='^Internal error'")
