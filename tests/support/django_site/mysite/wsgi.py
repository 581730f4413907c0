import os

from django.core.wsgi import get_wsgi_application

IMPORTED_BY = os.getpid()
application = get_wsgi_application()
