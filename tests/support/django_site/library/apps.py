import os

from django.apps import AppConfig
from django.core.cache import cache
from django.db import connection


class Library(AppConfig):
    name = "library"

    def ready(self):
        self.set_up_by = os.getpid()
        # Django frowns on a query here, but sites make them.
        connection.ensure_connection()
        connection.connection.execute("create temporary table from_set_up (value)")
        cache.get("anything")
