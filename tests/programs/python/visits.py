"""Keeps a few small objects for each request, while other code makes and drops many more of the same class."""

import sys
import threading
import time

history = {}


class Visit:
    def __init__(self, number):
        self.page = f"/orders/{number}"


def render(request):
    return len([Visit(request + line) for line in range(300)])


def remember(request):
    history[request] = tuple(Visit(request + line) for line in range(40))


def serve():
    for request in range(10**9):
        render(request)
        remember(request)
        time.sleep(0.02)


threading.Thread(target=serve, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
