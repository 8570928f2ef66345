"""A link on loopback that counts what it carries, and can be slow or break off."""

import math
import socket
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

    def pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(CHUNK_BYTES):
                with self._lock:
                    if self.broken:
                        return  # In silence, as a pulled cable does.
                    self.bytes += len(data)
                    now = time.monotonic()
                    self._free_at = due = max(self._free_at, now) + len(data) / self._rate
                if due > now:
                    time.sleep(due - now)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


class Bottleneck:
    """Leads to `port` at `rate` bytes a second each way, until `limit` bytes have gone up."""

    def __init__(self, port, rate=math.inf, limit=math.inf):
        self.up, self.down = Direction(rate, limit), Direction(rate)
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
            in_thread(self.up.pump, near, far)
            in_thread(self.down.pump, far, near)

    def close(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
