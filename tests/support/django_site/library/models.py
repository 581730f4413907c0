from django.db import models
from django.dispatch import receiver
from django.tasks.signals import task_enqueued, task_finished, task_started


class Book(models.Model):
    title = models.TextField()


class Signal(models.Model):
    task_id = models.TextField()
    text = models.TextField()


@receiver([task_enqueued, task_started, task_finished])
def record(sender, task_result, **kwargs):
    Signal.objects.create(task_id=task_result.id, text=f"{sender.__name__} {task_result.status}")
