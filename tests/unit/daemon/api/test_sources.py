"""Which reported files are an app's, for layouts of real folders and links."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from warlockd.daemon.api.requests import Source
from warlockd.daemon.api.sources import Sources
from warlockd.host.clock import Clock

ROOT = os.stat("/").st_dev, os.stat("/").st_ino
BY_NAME = {"module": "tasks"}


def app_at(path, **settings):
    path.mkdir(parents=True, exist_ok=True)
    defaults = {"python": sys.executable, "user": None, "env": {}, "env_file": None}
    return SimpleNamespace(**{**defaults, "path": str(path), "bootstrap": None, "preload": (), **settings})


def is_apps(app, folder, name="tasks.py", *, project=None, action=BY_NAME, sources=None):
    source = Source(str(folder / name), str(folder), ROOT, project and str(project))
    return not (sources or Sources(Clock())).is_another_project(source, action, app)


def link(path, target):
    target.mkdir(parents=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


@pytest.mark.parametrize(
    ("name", "target", "other", "is_release"),
    [
        ("shop/current", "shop/releases/20300202", "shop/releases/20300101", True),
        ("shop/current", "shop/releases/new", "shop/releases/old", True),
        ("shop/current", "shop/builds/green", "shop/builds/blue", True),
        ("shop/live", "shop/releases/9f8e7d6c", "shop/releases/abcdef01", True),
        ("current", "v2", "v1", True),
        ("current", "release-10", "release-9", True),
        ("shop", "shop-1.2", "shop-1.1", True),
        ("current", "v2", "blog", False),
        ("shop", "projects/shop", "projects/blog", False),
        ("shop", "projects/site1", "projects/site2", False),
        ("current", "releases/shop-2", "releases/blog-7", False),
        ("shop/current", "shop/releases/2", "blog/releases/1", False),
        ("shop/current", "shop/releases/2", "shop/releases-of-blog/1", False),
    ],
)
@pytest.mark.parametrize("inside", ["", "backend"])
def test_releases_are_told_from_neighbours(tmp_path, name, target, other, is_release, inside):
    link(tmp_path / name, tmp_path / target)
    assert is_apps(app_at(tmp_path / name / inside), tmp_path / other / inside) == is_release


def test_whatever_the_link_has_pointed_at_is_a_release(tmp_path):
    link(tmp_path / "live", tmp_path / "blue")
    app, sources = app_at(tmp_path / "live"), Sources(Clock())
    assert is_apps(app, tmp_path / "blue", sources=sources)
    link(tmp_path / "live", tmp_path / "green")
    assert is_apps(app, tmp_path / "blue", "other.py", sources=sources)
    assert not is_apps(app, tmp_path / "red", sources=sources)


def test_each_release_may_have_a_virtualenv_of_its_own(tmp_path):
    link(tmp_path / "current", tmp_path / "releases/2")
    site = "venv/lib/python3.12/site-packages"
    (tmp_path / "releases/2" / site).mkdir(parents=True)
    app = app_at(tmp_path / "current", python=str(tmp_path / "current/venv/bin/python"))
    assert is_apps(app, tmp_path / "releases/1" / site)


def test_a_folder_whose_name_only_begins_alike_is_not_inside(tmp_path):
    assert not is_apps(app_at(tmp_path / "shop", bootstrap="boot:strap"), tmp_path / "shop2")


def test_a_subfolder_is_the_apps_if_the_app_may_import_from_it(tmp_path):
    inner = tmp_path / "lib"
    (tmp_path / "env").write_text("export PYTHONPATH='lib'\n")
    assert not is_apps(app_at(tmp_path), inner)
    assert is_apps(app_at(tmp_path, env={"PYTHONPATH": str(inner)}), inner)
    assert is_apps(app_at(tmp_path, env_file=str(tmp_path / "env")), inner)
    app = app_at(tmp_path, bootstrap="boot:strap")
    assert is_apps(app, inner, project=tmp_path) and not is_apps(app, inner, project=inner)
    (tmp_path / "tasks.py").touch()
    assert not is_apps(app, inner, project=tmp_path)


def test_a_package_that_is_linked_into_the_app_is_the_apps(tmp_path):
    link(tmp_path / "shop/common", tmp_path / "shared/common")
    (tmp_path / "shared/common/__init__.py").touch()
    assert is_apps(app_at(tmp_path / "shop"), tmp_path / "shared", "common/tasks.py")


def test_an_editable_install_is_the_apps_unless_the_app_has_a_module_of_that_name(tmp_path):
    info = tmp_path / "venv/lib/python3.12/site-packages/my_lib-1.dist-info"
    info.mkdir(parents=True)
    (library := tmp_path / "my lib").mkdir()
    origin = {"url": library.as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    os.mkfifo(info.parent / "hang.pth")
    app = app_at(tmp_path / "shop", python=str(tmp_path / "venv/bin/python"))
    assert is_apps(app, library)
    (tmp_path / "shop/tasks.py").touch()
    assert not is_apps(app, library)


def test_no_path_that_a_client_named_is_touched(tmp_path, monkeypatch):
    link(tmp_path / "current", tmp_path / "releases/2")
    app, touched = app_at(tmp_path / "current"), []
    for name in ("stat", "lstat", "open", "readlink", "listdir", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *args, _=real, **kw: touched.append(args[0]) or _(*args, **kw))
    for folder in ("NAMED", "releases/NAMED/NAMED", "releases/2/NAMED"):
        is_apps(app, tmp_path / folder, "NAMED/tasks.py", project=tmp_path / folder)
    assert touched and "NAMED" not in str(touched)
