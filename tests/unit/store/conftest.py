import pytest

from tests.support.stores import IMPLEMENTATIONS, Reopenable


@pytest.fixture(params=IMPLEMENTATIONS)
def store(request, tmp_path):
    """An empty store of each kind in turn. No test may leave it with anything to report."""
    reports = []
    store = Reopenable(
        lambda: IMPLEMENTATIONS[request.param](tmp_path, lambda *report: reports.append(report))
    )
    yield store
    store.close()
    assert not reports
