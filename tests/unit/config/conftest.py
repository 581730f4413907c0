import json

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty working directory, with none of the variables that bear on the config."""
    monkeypatch.chdir(tmp_path)
    for name in ("APPLICATION_ENV", "WARLOCKD_SOCKET", "XDG_RUNTIME_DIR", "XDG_STATE_HOME", "PWD"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def write(folder):
    """Writes bytes, text or a JSON document, and returns the file's path."""

    def write(name, content):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    return write
