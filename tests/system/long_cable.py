"""long_cable.py END END DELAY_MS makes two tap devices, and carries each frame from one to the
other after the delay, until its input ends. Not every kernel has netem."""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF = 0x400454CA
IFF_TAP = 0x0002
IFF_NO_PI = 0x1000


def tap(name):
    fd = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return fd


def carry(one, other, delay_s):
    far_end = {one: other, other: one}
    in_flight = deque()
    while True:
        wait_s = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
        for ready in select.select([sys.stdin, one, other], [], [], wait_s)[0]:
            if ready is sys.stdin:
                return
            in_flight.append((time.monotonic() + delay_s, far_end[ready], os.read(ready, 65536)))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, fd, frame = in_flight.popleft()
            try:
                os.write(fd, frame)
            except OSError:
                pass  # That end is not up yet.


if __name__ == "__main__":
    ends = tap(sys.argv[1]), tap(sys.argv[2])
    print(flush=True)
    carry(*ends, int(sys.argv[3]) / 1000)
