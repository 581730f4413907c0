"""Sets the site up in a run as it was in the process that enqueued the task.

`describe_site` puts what that takes into environment variables, and `set_up` reads them. They also name the
site's entry point, such as `manage.py`, whose preparations `entry_points` repeats.
"""

import os
import sys
from importlib.util import find_spec
from typing import Any

import django

from warlockd.client.modules import is_importable
from warlockd.client.testing import is_under_test

_MODULE = "DJANGO_SETTINGS_MODULE"
_CONFIGURATION = "DJANGO_CONFIGURATION"
"""The variable by which django-configurations chooses a class in the settings module."""
_VALUES = "WARLOCKD_DJANGO_SETTINGS"
_ENTRY_POINT = "WARLOCKD_DJANGO_ENTRY_POINT"
_WANTED = "WARLOCKD_DJANGO_SITE"
"""Has a fork server preload the site. It is inherited, so it reaches no app and changes no interval."""
_MANAGE = "manage"
_MAX_VALUES = 100_000
"""Linux allows a variable 128 KiB."""


def describe_site() -> dict[str, str]:
    """Raises ValueError if the settings come from no module, and cannot be sent by value either."""
    from django.conf import UserSettingsHolder, settings

    base = settings._wrapped
    while isinstance(base, UserSettingsHolder) and hasattr(base.default_settings, "SETTINGS_MODULE"):
        base = base.default_settings  # This layer is from `override_settings`.
    if not base.SETTINGS_MODULE:
        return {_VALUES: _encode_settings(base)}
    variables = {_MODULE: base.SETTINGS_MODULE}
    if _CONFIGURATION in os.environ:
        variables[_CONFIGURATION] = os.environ[_CONFIGURATION]
    if entry_point := _own_entry_point(base):
        variables[_ENTRY_POINT] = entry_point
    return variables


def describe_for_functions() -> dict[str, str]:
    """The same for a plain function, which may not need the site, and so must not fail on its account."""
    from django.apps import apps

    try:
        variables = describe_site()
    except ValueError:
        return {}
    # The module that has called `settings.configure` may be the function's own, and must then come first.
    modules = [variables.get(_MODULE, ""), *(app.name for app in apps.get_app_configs())]
    return variables | {_WANTED: "1"} if all(map(is_importable, modules)) else variables


def has_settings() -> bool:
    return bool(_is_configured() or os.environ.get(_VALUES) or os.environ.get(_MODULE) or _entry_point())


def set_up() -> None:
    """Does nothing if `app.preload` or `app.bootstrap` has set Django up already."""
    if "django.apps" in sys.modules and sys.modules["django.apps"].apps.ready:
        return
    if is_under_test():
        raise RuntimeError(
            "a test has started this run, which would use the site's real database: enqueue the task with "
            "Django, and call the backend's run_all()"
        )
    path = sys.path[:]
    if not _is_configured():
        _configure()
    from django.conf import settings

    settings.INSTALLED_APPS  # noqa: B018
    # The caller's path has what its entry point and settings add. A longer one would be another context.
    if set(sys.path) == set(path):
        sys.path[:] = path
    django.setup()


def _is_configured() -> bool:
    return "django.conf" in sys.modules and sys.modules["django.conf"].settings.configured


def _configure() -> None:
    if encoded := os.environ.get(_VALUES):
        import base64
        import pickle

        from django.conf import settings

        settings.configure(**pickle.loads(base64.b64decode(encoded)))
        # A task's module may import the one that made this call in the caller, and Django allows only one.
        type(settings).configure = lambda *args, **kwargs: None
        return
    if entry_point := _entry_point():
        from warlockd.contrib.django.entry_points import prepare_as

        given = dict(os.environ)
        prepare_as(*entry_point)
        os.environ.update(given)  # The caller's options, such as --settings, came after its entry point.
    if os.environ.get(_CONFIGURATION) and find_spec("configurations"):
        __import__("configurations.importer").importer.install()


def _encode_settings(holder: Any) -> str:
    import base64
    import pickle

    from django.conf import global_settings

    values = {name: getattr(holder, name) for name in dir(holder) if name.isupper()}
    values = {
        name: value for name, value in values.items() if value is not getattr(global_settings, name, ...)
    }
    values.pop("SETTINGS_MODULE", None)
    for name, value in values.items():
        try:
            pickle.dumps(value)
        except Exception as error:
            raise ValueError(f"the setting {name} cannot be sent to a run ({error})") from None
    encoded = base64.b64encode(pickle.dumps(values)).decode()
    if len(encoded) > _MAX_VALUES:
        raise ValueError("the settings are too large to be sent to a run")
    return encoded


def _own_entry_point(settings: Any) -> str | None:
    """The name of a module, so that an app which has been deployed anew finds its own."""
    if os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or "") == f"{_MANAGE}.py":
        return _MANAGE
    project = settings.SETTINGS_MODULE.partition(".")[0]
    named = [getattr(settings, name, None) or "" for name in ("WSGI_APPLICATION", "ASGI_APPLICATION")]
    modules = [*(name.rpartition(".")[0] for name in named), f"{project}.wsgi", f"{project}.asgi"]
    return next((name for name in modules if name in sys.modules), os.environ.get(_ENTRY_POINT))


def _entry_point() -> tuple[str, str, bytes] | None:
    """Returns its name, file and source. Where nothing names the settings, a `manage.py` may."""
    name = os.environ.get(_ENTRY_POINT) or (None if os.environ.get(_MODULE) else _MANAGE)
    try:
        spec = find_spec(name) if name else None
    except ImportError:
        return None
    if spec is None or not (spec.origin or "").endswith(".py"):
        return None
    with open(str(spec.origin), "rb") as file:
        source = file.read()
    return (
        ("__main__" if name == _MANAGE else spec.name, file.name, source)
        if b"django" in source.lower()
        else None
    )
