"""A healthy Flask application, for gunicorn."""

import flask

application = flask.Flask(__name__)


@application.get("/")
def products():
    return [{"id": number, "name": f"product {number}"} for number in range(100)]
