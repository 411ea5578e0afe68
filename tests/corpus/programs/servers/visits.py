"""A Flask application that keeps a record of every request."""

import flask

application = flask.Flask(__name__)
visits = {}


class Visit:
    def __init__(self, request):
        self.path = request.path
        self.timings = [index / 7 for index in range(400)]


def remember_visit():
    visits[len(visits)] = Visit(flask.request)


@application.get("/")
def products():
    remember_visit()
    return [{"id": number, "name": f"product {number}"} for number in range(300)]
