from django.http import HttpResponse
from django.urls import path
from library import tasks
from library.models import Book


def add(request, title):
    Book.objects.create(title=title)
    result = tasks.add_book.enqueue(title)
    if title == "fail":
        raise RuntimeError("the view failed")
    return HttpResponse(result.id)


urlpatterns = [
    path("add/<title>", add),
    path("origin", lambda request: HttpResponse(tasks.origin.enqueue().id)),
]
