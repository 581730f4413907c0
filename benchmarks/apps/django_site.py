"""A Django site in one file, with a task that uses the ORM."""

import os

import django
from django.conf import settings
from django.core.management import call_command

settings.configure(
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["BENCH_DATABASE"]}},
)
django.setup()


def count_users():
    from django.contrib.auth.models import User

    return User.objects.count()


if __name__ == "__main__":
    call_command("migrate", verbosity=0)
