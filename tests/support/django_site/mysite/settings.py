import os
from pathlib import Path

import django

BASE_DIR = Path(__file__).parents[1]
INSTALLED_APPS = ["library"] if django.VERSION >= (6,) else ["django_tasks", "library"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": BASE_DIR / "db.sqlite3",
        "ATOMIC_REQUESTS": True,
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    },
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "other.sqlite3"},
}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "mysite.urls"
SECRET_KEY = "secret"
STATIC_URL = "/static/"
TIME_ZONE = "Asia/Tokyo"
TASKS = {"default": {"BACKEND": "warlockd.contrib.django.Backend"}}

ORIGIN = {
    "settings": __name__,
    "shell": os.environ.get("FROM_SHELL"),
    "entry point": os.environ.get("FROM_ENTRY_POINT"),
    "file": (BASE_DIR / "motto.txt").read_text().strip(),
}
