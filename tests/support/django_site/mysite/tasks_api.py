"""Django 6 has these names built in. Django 5.2 gets them from django-tasks."""

import importlib

import django

_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
exceptions = importlib.import_module(f"{_PACKAGE}.exceptions")
signals = importlib.import_module(f"{_PACKAGE}.signals")
backend = importlib.import_module(_PACKAGE).default_task_backend
task = importlib.import_module(_PACKAGE).task
