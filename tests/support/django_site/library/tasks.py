import atexit
import os
import signal
import sys

from django.db import connection
from django.tasks import task

from library.models import Book


class Overdue(Exception):
    pass


@task
def add_book(title, *, copies=1):
    Book.objects.bulk_create(Book(title=title) for _ in range(copies))
    atexit.register(lambda: print("closed" if connection.connection is None else "open"))
    return (title, Book.objects.filter(title=title).count())


@task
async def add_book_async(title):
    return (await Book.objects.acreate(title=title)).title


@task(takes_context=True, priority=7)
def second_time_lucky(context):
    if context.attempt == 1:
        raise Overdue("first\nbuiltins.KeyError: a second line")
    result = context.task_result
    return [result.id, result.status, result.task.priority, result.errors[0].exception_class_path]


@task
def fail(how):
    match how:
        case "group":
            raise ExceptionGroup("several", [ValueError(1)])
        case "orm":
            Book.objects.get(title="none")
        case "exit":
            sys.exit(0)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            print("hanging")
            signal.pause()
        case "nan":
            return float("nan")
    return object()


def is_preloaded():
    return "mysite.wsgi" in sys.modules and os.getpid() != sys.modules["mysite.wsgi"].IMPORTED_BY


preloaded = task(is_preloaded)
