"""Cases in Python. docs/internals/corpus.md has the protocol."""

import functools
import itertools
import os
import select
import ssl
import sys
import time


class Page:
    def __init__(self, address):
        self.address = address
        self.links = [f"{address}/section/{index}/a-long-title-of-an-article" for index in range(30)]


# The key has the time of the visit in it, so no entry is ever found again.
pages_seen = {}


def visit(address, when):
    pages_seen[address, when] = Page(address)


def unbounded_cache(number):
    for index in range(30):
        visit(f"https://site-{index}.example", number)
        Page("https://discarded.example")


# Each client loads all trusted certificates into a context of its own, and is never closed.
open_clients = []


class Client:
    def __init__(self, context):
        self.context = context


def make_client():
    open_clients.append(Client(ssl.create_default_context()))


def tls_contexts(number):
    if number % 10 == 0:
        make_client()


@functools.lru_cache(maxsize=5000)
def parse(serial):
    return Page(f"https://site-{serial:08}.example")


def full_cache(number):
    first = 5000 + number * 30
    for serial in range(first if number else 0, first + 30):
        parse(serial)


# A tree whose nodes point to their parent waits for the cycle collector.
class Element:
    def __init__(self, parent):
        self.parent = parent
        self.text = "t" * 2000 + str(id(self))
        self.children = [] if parent else [Element(self) for _ in range(9)]


def cycles(number):
    for _ in range(8):
        Element(None)


CASES = {"unbounded-cache": unbounded_cache, "tls-contexts": tls_contexts, "full-cache": full_cache, "cycles": cycles}


def main():
    step = CASES[sys.argv[1]]
    numbers = itertools.count()
    # The first step also prepares the case.
    for _ in range(int(os.environ.get("CORPUS_HEAD_START", 1))):
        step(next(numbers))
    print("ready", flush=True)

    start = time.monotonic()
    for index in range(10 * int(os.environ.get("CORPUS_SECONDS", 600))):
        if select.select([sys.stdin], [], [], max(0, start + index / 10 - time.monotonic()))[0]:
            break
        step(next(numbers))
    for line in sys.stdin:
        if line == "step\n":
            step(next(numbers))
        print("done", flush=True)


main()
