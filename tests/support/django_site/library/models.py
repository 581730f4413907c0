from django.db import models
from django.dispatch import receiver
from mysite.tasks_api import signals


class Book(models.Model):
    title = models.TextField()


class Signal(models.Model):
    task_id = models.TextField()
    text = models.TextField()


@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def record(sender, task_result, **kwargs):
    Signal.objects.create(task_id=task_result.id, text=f"{sender.__name__} {task_result.status}")
