"""A Django application that keeps what NumPy or, with SCORES=tables, pyarrow makes for each request."""

import os

import numpy
import pyarrow
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

settings.configure(ALLOWED_HOSTS=["127.0.0.1"], ROOT_URLCONF=__name__, SECRET_KEY="unused")
audit_trail = []


def keep_features():
    audit_trail.append(numpy.ones(2000))


def keep_table():
    audit_trail.append(pyarrow.table({"id": pyarrow.array(range(2000))}))


def score(request):
    keep_table() if os.environ.get("SCORES") == "tables" else keep_features()
    return JsonResponse({"score": float(numpy.random.rand(100, 100).sum())})


urlpatterns = [path("", score)]
application = get_wsgi_application()
