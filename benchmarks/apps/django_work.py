"""The task of `django_site`."""

import django

django.setup()  # For `app.preload`.

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def count_users():
    from django.contrib.auth.models import User

    return User.objects.count()
