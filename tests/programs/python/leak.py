"""Leaks from malloc through ctypes and zlib. Each line on stdin is a request, and the first argument says of what."""

import ctypes
import os
import sys
import zlib

libc = ctypes.CDLL(None)
kept = []


class Cart:
    def checkout(self):
        libc.malloc(65536)

    def compress(self):
        kept.append(zlib.compressobj())


def handle_order(cart):
    cart.checkout()


def known():
    for _ in range(64):
        handle_order(Cart())
    Cart().compress()


def activate():
    sys.activate_stack_trampoline("perf")
    known()


def serve(request):
    print("ready", flush=True)
    for _ in sys.stdin:
        request()
        print("done", flush=True)


def prefork():
    if os.fork() == 0:
        serve(known)
    else:
        os.wait()


if sys.argv[1] == "prefork":
    prefork()
else:
    serve(globals()[sys.argv[1]])
