"""For each line on stdin, calls malloc 40,000 times below 20 Python frames, slowly enough for each to get a stack."""

import sys
import time


def descend(depth):
    if depth:
        return descend(depth - 1)
    for count in range(40_000):
        bytearray(1000)
        if count % 40 == 0:
            time.sleep(0.002)


print("ready", flush=True)
for _ in sys.stdin:
    descend(18)
    print("done", flush=True)
