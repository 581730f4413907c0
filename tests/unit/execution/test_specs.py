"""The daemon and the runner each describe the JSON between them, and the two must agree."""

import json

import pytest

from warlockd.execution import specs
from warlockd.runner import inputs, runner


@pytest.mark.parametrize("name", ["Job", "Setup"])
def test_both_sides_have_the_same_fields(name):
    assert set(getattr(specs, name).__struct_fields__) == getattr(inputs, name).__required_keys__


def test_the_warm_up_job_has_the_fields_of_a_real_one():
    assert {*json.loads(runner._WARM_UP_JOB), "verify"} == set(specs.Job.__struct_fields__)
