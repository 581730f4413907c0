"""Sets the site up in a run as it was in the process that enqueued the task.

`describe_site` puts what that takes into environment variables, and `set_up` reads them. A site's entry
point, such as `manage.py` or `wsgi.py`, may set variables, extend the import path or install a database
driver. So `set_up` runs it too, but only up to its call of `django.setup`: what follows serves the caller.
"""

import os
import sys
from importlib.util import find_spec
from typing import Any

import django

from warlockd.client.testing import is_under_test

_MODULE = "DJANGO_SETTINGS_MODULE"
_CONFIGURATION = "DJANGO_CONFIGURATION"
"""The variable by which django-configurations chooses a class in the settings module."""
_VALUES = "WARLOCKD_DJANGO_SETTINGS"
_ENTRY_POINT = "WARLOCKD_DJANGO_ENTRY_POINT"
_MANAGE = "manage"
_MAX_VALUES = 100_000
"""Linux allows a variable 128 KiB."""


class _HandedOver(BaseException):
    """The entry point has called `django.setup`."""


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
    if not _is_configured():
        _configure()
    django.setup()


def _is_configured() -> bool:
    return "django.conf" in sys.modules and sys.modules["django.conf"].settings.configured


def _configure() -> None:
    if encoded := os.environ.get(_VALUES):
        import base64
        import pickle

        from django.conf import settings

        settings.configure(**pickle.loads(base64.b64decode(encoded)))
        return
    if entry_point := _entry_point():
        _run_entry_point(*entry_point)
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
    # Green threads serve the caller's server, and would rule out a preload. Its variables are inherited.
    if (b"gevent" in source or b"eventlet" in source) and _is_callers_context():
        return None
    return (spec.name, file.name, source) if b"django" in source.lower() else None


def _is_callers_context() -> bool:
    return _MODULE in os.environ and "WARLOCKD_APP" not in os.environ


def _run_entry_point(name: str, file: str, source: bytes) -> None:
    real_setup, argv = django.setup, sys.argv[:]

    def hand_over(*args: Any, **kwargs: Any) -> None:
        if django.setup is hand_over:
            raise _HandedOver
        real_setup(*args, **kwargs)  # A module has imported this function by name.

    django.setup = hand_over
    sys.argv[:] = [file, "help", *(["--settings", os.environ[_MODULE]] if os.environ.get(_MODULE) else [])]
    names = {"__name__": "__main__" if name == _MANAGE else name, "__package__": name.rpartition(".")[0]}
    try:
        exec(compile(source, file, "exec"), {**names, "__file__": file})
    except _HandedOver:
        return
    except (Exception, SystemExit) as error:
        if not os.environ.get(_MODULE):
            raise
        # It may need its server, as `import uwsgi` does. The settings are known, and may be enough.
        print(f"warlockd: setting the site up without the rest of {file}: {error!r}", file=sys.stderr)
    finally:
        django.setup, sys.argv[:] = real_setup, argv
