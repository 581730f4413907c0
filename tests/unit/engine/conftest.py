import contextlib

import pytest

from tests.support.engine import Bench


@pytest.fixture
def make(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(contextlib.closing(Bench(tmp_path, **settings)))
