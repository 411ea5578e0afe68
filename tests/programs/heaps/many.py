"""Keeps as many objects of about 100 bytes as its argument says."""

import gc
import sys


class Item:
    __slots__ = tuple("abcdefg")


gc.disable()
items = [Item() for _ in range(int(sys.argv[1]))]
print("ready", flush=True)
sys.stdin.read()
