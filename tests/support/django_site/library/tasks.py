import asyncio
import atexit
import os
import signal
import sys
import traceback

from django.apps import apps
from django.conf import settings
from django.db import connection, transaction
from mysite.tasks_api import task

from library.models import Book

AT_FORK = set()
os.register_at_fork(after_in_child=lambda: AT_FORK.update(sys.modules))


class Overdue(Exception):
    pass


@task
def add_book(title, *, copies=1):
    Book.objects.bulk_create(Book(title=title) for _ in range(copies))
    if title == "Emma":
        atexit.register(lambda: print("closed" if connection.connection is None else "open"))
    return (title, Book.objects.filter(title=title).count())


@task
async def add_book_async(title):
    return (await Book.objects.acreate(title=title)).title


@task
async def hang_async():
    try:
        print("hanging")
        await asyncio.Event().wait()
    finally:
        await Book.objects.acreate(title="Tidied up")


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
        case "declined":
            raise RuntimeError("card declined")
        case "caused":
            try:
                {}["key"]
            except KeyError as error:
                raise Overdue(f"it said:\n{traceback.format_exc()}") from error
        case "huge":
            return "x" * 2**25
    return object()


def is_preloaded():
    return apps.get_app_config("library").set_up_by != os.getpid()


preloaded = task(is_preloaded)


@task
def origin():
    return settings.ORIGIN | {"serving": os.environ.get("SERVING") == str(os.getppid())}


@task
def first_query():
    """Returns whether the run has the set-up's connection, and what it has had to import."""
    Book.objects.filter(title__startswith="E").count()
    is_shared = bool(connection.connection.execute("select * from sqlite_temp_master").fetchall())
    return [is_shared, sorted(set(sys.modules) - AT_FORK)]


@task
def add_sequel(title):
    with transaction.atomic():
        return add_book.enqueue(f"{title} II").id


@task(takes_context=True)
def count_books(context, since=None):
    return {"task": context.task_result.id, "books": Book.objects.count(), "since": since}


def add_plainly(title):
    return Book.objects.create(title=title).title
