"""A function runs as the code that was named, whichever project's config the daemon has."""

import subprocess
import sys
import venv
from pathlib import Path

import cloudpickle
import pytest

import warlockd
from tests.support.daemon import Daemon
from tests.support.waiting import PATIENCE

CALLER = """
import sys, warlockd
def by_value(): return "by value"
action = by_value if sys.argv[2] == "by value" else sys.argv[2]
print(warlockd.Client(sys.argv[1]).exec_delay(float(sys.argv[3]), action))
"""


def write_module(path):
    """Its function `where` returns the module's path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"def where():\n    return {str(path)!r}\n")
    return str(path)


def submit(daemon, folder, action, *, delay=0, python=sys.executable, wrapper=()):
    """From a script in that folder. Returns the id."""
    (script := folder / "caller.py").write_text(CALLER)
    argv = [*wrapper, python, script, daemon.socket, action, str(delay)]
    return subprocess.run(argv, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def run(daemon, folder, action, **options):
    task = daemon.client.wait(submit(daemon, folder, action, **options), PATIENCE)
    assert task.status == "complete", task.error
    return task.app, task.result


def make_environment(folder):
    """Returns the interpreter and the site-packages of a virtualenv that can import warlockd."""
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/python*/site-packages")
    (site / "warlockd").symlink_to(Path(warlockd.__file__).parent)
    (site / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
    return folder / "bin" / "python", site


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A daemon whose app is deployed as releases behind a link, with a virtualenv beside them."""
    daemon = Daemon(tmp_path_factory.mktemp("projects"))
    for release in ("20300101", "20300202"):
        write_module(daemon.folder / "shop" / "releases" / release / "tasks.py")
    daemon.home = daemon.folder / "shop" / "releases" / "20300202"
    (daemon.folder / "shop" / "current").symlink_to("releases/20300202")
    daemon.python, daemon.site = make_environment(daemon.folder / "shop" / "venv")
    yield daemon.start(app={"path": str(daemon.folder / "shop" / "current"), "python": str(daemon.python)})
    daemon.close()


def test_the_apps_own_function_runs_in_the_app(shop):
    assert run(shop, shop.folder / "shop/current", "tasks:where") == ("main", str(shop.home / "tasks.py"))


def test_another_projects_function_of_the_same_name_runs_in_its_own_context(shop):
    file = write_module(shop.folder / "blog" / "tasks.py")
    assert run(shop, shop.folder / "blog", "tasks:where") == (None, file)
    assert run(shop, shop.folder / "blog", "by value") == (None, "by value")


def test_the_command_line_reports_the_project_too(shop):
    file = write_module(shop.folder / "wiki" / "tasks.py")
    task_id = shop.cli("exec", "tasks:where", cwd=shop.folder / "wiki").stdout.strip()
    assert shop.client.wait(task_id, PATIENCE).result == file


def test_an_earlier_release_is_not_another_project(shop):
    earlier = shop.home.with_name("20300101")
    assert run(shop, earlier, "tasks:where") == ("main", str(shop.home / "tasks.py"))


def test_a_project_inside_the_apps_folder_is_another_project(shop):
    file = write_module(shop.home / "vendor" / "tasks.py")
    assert run(shop, shop.home / "vendor", "tasks:where") == (None, file)


def test_a_script_in_a_subfolder_of_the_app_is_the_apps(shop):
    (shop.home / "scripts").mkdir()
    assert run(shop, shop.home / "scripts", "by value") == ("main", "by value")


def test_the_apps_packages_and_the_standard_library_are_the_apps_from_anywhere(shop):
    (elsewhere := shop.folder / "elsewhere").mkdir()
    installed = write_module(shop.site / "installed.py")
    editable = write_module(shop.folder / "lib/edited.py")
    (shop.site / "edited.pth").write_text(f"{shop.folder / 'lib'}\n")
    assert run(shop, elsewhere, "installed:where", python=shop.python) == ("main", installed)
    assert run(shop, elsewhere, "edited:where", python=shop.python) == ("main", editable)
    assert run(shop, elsewhere, "platform:system") == ("main", "Linux")


def test_a_package_of_another_virtualenv_is_another_projects(shop):
    python, site = make_environment(shop.folder / "other-venv")
    write_module(shop.site / "library.py")
    file = write_module(site / "library.py")
    assert run(shop, shop.folder, "library:where", python=python) == (None, file)


def test_a_name_that_the_caller_cannot_find_goes_to_the_app(shop):
    assert run(shop, shop.folder, "tasks:where")[0] == "main"


@pytest.mark.root
def test_a_caller_with_a_root_of_its_own_is_not_another_project(shop):
    write_module(shop.folder / "image" / "tasks.py")
    (root := shop.folder / "root").mkdir()
    script = """mount -t tmpfs root "$0" && for each in /*; do
        if [ -L $each ]; then cp -P $each "$0"; elif [ -d $each ]; then mkdir "$0$each" &&
        mount --rbind $each "$0$each"; fi; done; exec chroot "$0" "$@" """
    wrapper = ["unshare", "--mount", "sh", "-c", script, root]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    assert run(shop, shop.folder / "image", "tasks:where", wrapper=wrapper)[0] == "main"


def test_a_task_waits_for_its_own_projects_config_and_its_history_is_kept(daemon):
    first, second = (Path(write_module(daemon.folder / name / "tasks.py")) for name in ("shop", "blog"))
    client = daemon.start(at="2030-01-01T00:00", app={"path": str(first.parent)}).client
    done, waiting = (submit(daemon, first.parent, "tasks:where", delay=delay) for delay in (0, 100))
    client.wait(done, PATIENCE)
    daemon.stop()

    daemon.start(app={"path": str(second.parent)}, task={"keep": 10}).advance(1000)
    assert run(daemon, second.parent, "tasks:where") == ("main", str(second))
    held = client.get(waiting)
    assert held.status == "pending" and str(first.parent) in held.waiting_for
    assert client.get(done).result == str(first)
    daemon.stop()

    daemon.start(app={"path": str(first.parent)})
    assert client.wait(waiting, PATIENCE).result == str(first)
