"""What a fork server and a runner do for a Django site. An app without Django pays only for a look-up.

`warlockd.contrib.django` does the rest. It comes from the app's own copy of warlockd, which may be older.
"""

import os
import sys

from .environment import CannotStart

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PRELOAD = "warlockd.contrib.django.site"
TASK_MODULES = "WARLOCKD_DJANGO_TASK_MODULES"
"""The variable that names the modules, other than a package's `tasks`, in which the caller has tasks."""

_FIRST_SETTINGS = os.environ.get("DJANGO_SETTINGS_MODULE")
_FRAMEWORKS = ("django.tasks.base", "django_tasks.base")
_NOT_SET_UP = ("AppRegistryNotReady", "ImproperlyConfigured")


def load(loader: "Any", action: object) -> "Any":
    """Imports or unpickles an action. If that needs Django to be set up, and it can be, sets it up first."""
    try:
        return loader(action)
    except Exception as error:
        kind = type(error)
        needs_site = kind.__module__ == "django.core.exceptions" and kind.__name__ in _NOT_SET_UP
        if not needs_site or _is_set_up() or not _integration("startup").has_settings():
            raise
    _set_up()
    return loader(action)


def as_callable(target: "Any") -> "Any":
    """Returns a function that runs a Django task. Anything else is returned as it is."""
    for name in _FRAMEWORKS:
        if isinstance(target, getattr(sys.modules.get(name), "Task", ())):
            if not _is_set_up():
                _set_up()
            return _integration("worker").as_action(target)
    return target


def _set_up() -> None:
    """Also has the daemon preload the site from now on, unless the action's module chose the settings."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    is_by_hand = settings is not None and settings.configured and not settings.SETTINGS_MODULE
    can_preload = not is_by_hand and os.environ.get("DJANGO_SETTINGS_MODULE") == _FIRST_SETTINGS
    _integration("startup").set_up()
    if can_preload and (run := getattr(sys, "warlockd_run", None)):
        run._send(b'{"op":"site"}\n')


def disconnect() -> None:
    """Closes what setting the site up has opened. Django connects again when a run needs it to."""
    if databases := getattr(sys.modules.get("django.db"), "connections", None):
        for database in _in_use(databases):
            database.close()
            if database.alias in getattr(database, "_connection_pools", ()):
                database.close_pool()
    # Not every cache can be closed, but each connects anew once it has been dropped.
    handlers = [("django.core.cache", "caches"), ("django.tasks", "task_backends")]
    for module, name in [*handlers, ("django_tasks", "task_backends")]:
        if handler := getattr(sys.modules.get(module), name, None):
            for alias in handler if _in_use(handler) else ():
                if hasattr(handler._connections, alias):
                    del handler[alias]


def import_extras() -> bool:
    """Loads what a site's tasks are likely to need. Returns False if the app is no site with such tasks."""
    if not _is_set_up() or not getattr(sys.modules["django.conf"].settings, "is_overridden", bool)("TASKS"):
        return False
    from django.apps import apps
    from django.conf import settings
    from django.db import connections

    project = (settings.SETTINGS_MODULE or "").partition(".")[0]
    packages = [project, *(app.name for app in apps.get_app_configs())]
    modules = [f"{package}.tasks" for package in packages if package]
    modules += os.environ.get(TASK_MODULES, "").split()
    # The URLs lead to the views, and the views to the tasks that they enqueue.
    for module in [*modules, getattr(settings, "ROOT_URLCONF", "")]:
        _attempt(__import__, module)
    for alias in connections:
        _attempt(lambda alias: connections[alias].ops.compiler("SQLCompiler"), alias)
    for model in apps.get_models():
        _attempt(_build_query, model)
    _attempt(__import__, "warlockd.contrib.django.worker")
    return True


def _build_query(model: "Any") -> None:
    """Fills the caches that a first query would. Compiling it would go further, but might connect."""
    from django.db.models import Count

    model._meta.get_fields()
    query = model._base_manager.filter(pk__isnull=False).annotate(warlockd_count=Count("*")).query
    hash((*query.annotations.values(), query.where))


def _attempt(function: "Any", *args: object) -> None:
    try:
        function(*args)
    except BaseException:
        return  # A run that needs this does it again, and reports the error.


def _in_use(handler: "Any") -> "list[Any]":
    """A handler that has not read its settings has no connection, and there may be no settings to read."""
    return list(handler.all(initialized_only=True)) if "settings" in vars(handler) else []


def _is_set_up() -> bool:
    return bool(getattr(getattr(sys.modules.get("django.apps"), "apps", None), "ready", False))


def _integration(name: str) -> "Any":
    try:
        return __import__(module := f"warlockd.contrib.django.{name}", fromlist=["_"])
    except ModuleNotFoundError as error:
        if error.name not in (module, "django.tasks"):
            raise
        raise CannotStart(
            "the app's own warlockd is too old to set Django up for this action: upgrade it"
        ) from None
