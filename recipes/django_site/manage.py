"""A Django site whose jobs run in its web workers, and never in a management command. See shop/jobs.py.

gunicorn shop.wsgi --preload --workers 4
python manage.py runserver
python manage.py shell -c 'from shop import jobs; jobs.orders.put(b"17")'
"""

import os

from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
execute_from_command_line()
