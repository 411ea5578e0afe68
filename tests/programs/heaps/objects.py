"""Builds a heap with known contents. Prints its own figures then, and after each command that it reads."""
import functools
import gc
import os
import re
import sys
import tempfile
import threading
import weakref


class Session:
    def __init__(self, number):
        self.user = f"planted_secret_{number}"
        self.cart = [number * 1.5]


class Catalogue:
    def __init__(self):
        self.items = [{"sku": f"item-{n}", "price": n * 1.5} for n in range(100)]

    @functools.lru_cache(maxsize=None)
    def size(self):
        return len(self.items)


class Job:
    __slots__ = ["payload"]

    def __init__(self):
        self.payload = bytearray(20_000)


def work(started):
    pending = [Job() for _ in range(200)]
    started.set()
    threading.Event().wait()
    return pending


def pymalloc_figures():
    """Parses the table that CPython writes to file descriptor 2."""
    with tempfile.TemporaryFile("w+") as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        os.close(stderr)
        file.seek(0)
        table = file.read()
    patterns = {"used": r"bytes in allocated blocks += +([\d,]+)", "committed": r"bytes/arena += +([\d,]+)"}
    found = {name: re.search(pattern, table) for name, pattern in patterns.items()}
    return {name: int(match[1].replace(",", "")) for name, match in found.items() if match}


def report():
    figures = {}
    for kind in (Session, Catalogue, Job, list):
        figures[kind.__name__] = sum(type(one) is kind for one in gc.get_objects())
    figures.update(pymalloc_figures())
    figures["collections"] = sum(generation["collections"] for generation in gc.get_stats())
    figures["full_collections"] = gc.get_stats()[2]["collections"]
    print(*(f"{name}={number}" for name, number in figures.items()), flush=True)


sessions = {f"planted_secret_{n}": Session(n) for n in range(30_000)}
# This is the shorter way to the sessions, but it does not keep them.
watched = weakref.ref(sessions["planted_secret_0"])
for _ in range(200):
    Catalogue().size()
started = threading.Event()
threading.Thread(target=work, args=[started], daemon=True).start()
started.wait()
gc.collect()
gc.disable()
report()
for line in sys.stdin:
    if line == "thin\n":
        sessions = {key: sessions[key] for key in list(sessions)[::50]}
    report()
