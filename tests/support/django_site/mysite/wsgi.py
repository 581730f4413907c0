import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
os.environ["FROM_ENTRY_POINT"] = "wsgi.py"
application = get_wsgi_application()
os.environ["SERVING"] = str(os.getpid())
