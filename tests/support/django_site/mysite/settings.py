from pathlib import Path

BASE_DIR = Path(__file__).parents[1]
INSTALLED_APPS = ["library"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "db.sqlite3"}}
TIME_ZONE = "Asia/Tokyo"
TASKS = {"default": {"BACKEND": "warlockd.contrib.django.Backend"}}
