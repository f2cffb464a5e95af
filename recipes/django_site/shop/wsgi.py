import os
import sys

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
application = get_wsgi_application()

from shop import jobs  # noqa: E402 - it may import models

if sys.argv[1:2] == ["runserver"]:  # gunicorn.conf.py does the same for gunicorn
    jobs.start()
