"""Calls malloc from each kind of frame. Each block has its own size, and the file that the first argument names gets a line
with that size and Python's own traceback."""

import asyncio
import ctypes
import functools
import itertools
import sys
import threading
import time

# A call through ctypes releases the interpreter's lock.
libc = ctypes.CDLL(None)
sizes = itertools.count(100_003, 1000)
expected = []


def size():
    frame = sys._getframe(1)
    frames = []
    while frame:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name).replace(".<locals>", "")
        if frame.f_code.co_filename == __file__:
            frames.append(f"{name}:{frame.f_lineno}")
        frame = frame.f_back
    chosen = next(sizes)
    expected.append(f"{chosen} {' '.join(frames)}\n")
    return chosen


class Cart:
    def __init__(self, leaks):
        if leaks:
            libc.malloc(size())

    @property
    def größe(self):
        return libc.malloc(size())

    def 合計(self):
        for round in range(2):
            if round:
                libc.malloc(size())
            else:
                libc.malloc(size())


def pages():
    yield libc.malloc(size())
    yield from (libc.malloc(size()) for _ in range(1))


async def fetch():
    await asyncio.sleep(0)
    libc.malloc(size())


async def handle():
    await fetch()
    await asyncio.gather(fetch(), fetch())


@functools.lru_cache(maxsize=None)
def cached(key):
    libc.malloc(size())


def compare(one, other):
    libc.malloc(size())
    return 0


def descend(depth):
    return descend(depth - 1) if depth else libc.malloc(size())


def spin(until):
    while not until.is_set():
        pass


def in_thread():
    libc.malloc(size())


def request():
    # The interpreter specializes a call that it has made often.
    for count in range(200):
        cart = Cart(count in (0, 199))
    cart.größe
    cart.合計()
    list(pages())
    asyncio.run(handle())
    cached(1)
    libc.qsort((ctypes.c_int * 2)(), 2, 4, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare))
    descend(60)
    # Another thread holds the lock while this one is in malloc.
    done = threading.Event()
    threads = [threading.Thread(target=spin, args=[done]), threading.Thread(target=in_thread)]
    for thread in threads:
        thread.start()
    threads[1].join()
    done.set()


def short_lived():
    """Function number N takes N KiB and dies, so that its address goes to the next."""
    for number in range(100, 160):
        scope = {"libc": libc}
        exec(compile(f"def f{number}(): libc.malloc({number} * 1024)\nf{number}()", "made.py", "exec"), scope)
        time.sleep(0.02 * (number % 2))
        scope.clear()


print("ready", flush=True)
for _ in sys.stdin:
    request()
    short_lived()
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        file.writelines(expected)
    print("done", flush=True)
