import re
from pathlib import Path

import pytest

from warlockd.config.load import ConfigSource
from warlockd.config.reference import generated_files, schema

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("path", generated_files())
def test_generated_files_are_current(path):
    text = (ROOT / path).read_text(encoding="utf-8")
    assert text == generated_files()[path], "stale: run python -m warlockd.config.reference"


def test_an_apps_schema_leaves_out_the_daemons_own_settings():
    main, app = (
        schema(is_main=is_main)["definitions"]["environment"]["properties"] for is_main in (True, False)
    )
    assert main.keys() - app.keys() == {"log", "socket"}
    assert set(app["process"]["properties"]) == {"timeout", "grace", "rlimits", "nice"}


@pytest.mark.parametrize("page", ["docs/configuration.md", "docs/how-to/editors.md"])
def test_the_manuals_examples_load(write, page):
    examples = re.findall(r"```(toml|json)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for suffix, text in examples:
        file = write(f"example.{suffix}", text.replace("www-data", "root"))
        assert ConfigSource(file, None, uid=0).load().problems == ()
