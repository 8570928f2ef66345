"""A link on loopback that counts what it carries, and can be slow, forgetful or break off."""

import math
import select
import socket
import struct
import threading
import time
from contextlib import suppress

from federation import in_thread

CHUNK_BYTES = 1 << 15


class Direction:
    """One way along the link, which all connections share, first come first served."""

    def __init__(self, rate, limit=math.inf):
        self.bytes = 0
        self._rate = rate
        self._limit = limit
        self._free_at = 0
        self._lock = threading.Lock()

    @property
    def broken(self):
        return self.bytes >= self._limit

    def carry(self, size):
        """Waits until `size` bytes have crossed. False if they never will."""
        with self._lock:
            if self.broken:
                return False
            self.bytes += size
            now = time.monotonic()
            self._free_at = due = max(self._free_at, now) + size / self._rate
        if due > now:
            time.sleep(due - now)
        return True


class Forwarder:
    """Leads to `port` at `rate` bytes a second each way, until `limit` bytes have gone up.

    A connection that is idle for `idle` seconds is forgotten: with a reset, or without a word.
    """

    def __init__(self, port, rate=math.inf, limit=math.inf, idle=math.inf, reset=False):
        self.up, self.down = Direction(rate, limit), Direction(rate)
        self.forgotten = []
        self._idle = idle
        self._reset = reset
        self._used_at = {}
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"https://127.0.0.1:{self._sockets[0].getsockname()[1]}"
        in_thread(self._accept, port)

    def _accept(self, port):
        while True:
            near, _ = self._sockets[0].accept()
            try:
                far = socket.create_connection(("127.0.0.1", port))
            except ConnectionError:
                near.close()
                continue
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.append(end)
                self._used_at[end] = time.monotonic()
            in_thread(self._pump, self.up, near, far)
            in_thread(self._pump, self.down, far, near)

    def _pump(self, direction, source, sink):
        poller = select.poll()
        poller.register(source, select.POLLIN)
        with suppress(OSError):
            while True:
                ready = poller.poll(200)
                if time.monotonic() - self._used_at[source] > self._idle:
                    return self._forget(source)
                if not ready:
                    continue
                if not (data := source.recv(CHUNK_BYTES)):
                    break
                self._used_at[source] = self._used_at[sink] = time.monotonic()
                if not direction.carry(len(data)):
                    return  # In silence, as a pulled cable does.
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _forget(self, end):
        self.forgotten.append(end)
        if self._reset:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.close()

    def close(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
