"""Callers that take up a coordinator's connections, or would take up its disk."""

import os
import resource
import socket
import ssl
import struct
import threading
from pathlib import Path

import pytest
from by_hand import NOT_FOUND, OK, Caller, open_round, result_of, trusting_tls, update_of
from harness import ROUNDEL, until
from namespaces import tool
from outcomes import MB, assert_undisturbed, full_size, model

GB = 1000 * MB
BLOB = "/v1/blob/" + "ab" * 16


def disk_bytes(lab, server):
    """Counts the files without a name too, in which updates wait."""
    paths = [*lab.dir.rglob("*"), *Path(f"/proc/{server.pid}/fd").iterdir()]
    sizes = {}
    for path in paths:
        try:
            info = os.stat(path)
        except FileNotFoundError:
            continue
        sizes[info.st_dev, info.st_ino] = max(info.st_size, info.st_blocks * 512)
    return sum(sizes.values())


def announcement(method, path, size):
    proof = (bytes(16) + struct.pack(">BQQQ", 1, 1, 0, size - 32) + bytes(64)).hex()
    head = f"{method} {path} HTTP/1.1\r\nHost: x\r\nRoundel-Proof: {proof}\r\n"
    return f"{head}Content-Length: {size}\r\n\r\n".encode()


class Stranger:
    """Says its `opening`, then one more `piece` each turn, and dials again when cut off."""

    def __init__(self, port, tls, opening, piece):
        self.port, self.tls, self.opening, self.piece = port, tls, opening, piece
        self.cuts = 0
        self.dial()

    def dial(self):
        self.socket = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        self.socket.setblocking(False)
        if self.tls is not None:
            self.socket = self.tls.wrap_socket(self.socket, do_handshake_on_connect=False)
        self.next = self.opening

    def take_turn(self):
        try:
            if self.tls is not None:
                self.socket.do_handshake()
            if self.next:
                self.socket.send(self.next)
            self.next = self.piece
            if self.socket.recv(4096):
                return
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return
        except OSError:
            pass
        self.cuts += 1
        self.socket.close()
        self.dial()


class Crowd:
    """`count` strangers, mostly idle or slow, for at most TURNS turns."""

    TURNS, TURN_S = 3000, 0.1

    def __init__(self, port, count):
        tls = trusting_tls()
        slow = [
            (None, b"", b""),
            (None, b"\x16\x03\x01\x3f\xff", b"\x01"),  # The start of a long TLS record.
            (tls, b"", b""),
            (tls, b"GET /healthz HTTP/1.1\r\nSlow: ", b"x"),
            (tls, announcement("POST", "/v1/join", 8000), b" "),
        ]
        heavy = [
            (tls, announcement(method, path, size), bytes(1 << 16))
            for method, path in (("PUT", BLOB), ("POST", "/v1/message"), ("POST", "/v1/join"))
            for size in (8 * MB, 1000 * GB)
        ]
        self.strangers = [Stranger(port, *kind) for kind in heavy + slow * (count // len(slow))]
        self.closing = threading.Event()
        self.thread = threading.Thread(target=self.press)

    def press(self):
        for _ in range(self.TURNS):
            if self.closing.wait(self.TURN_S):
                return
            try:
                for stranger in self.strangers:
                    stranger.take_turn()
            except ConnectionError:
                return  # The run is over.

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.thread.join()
        for stranger in self.strangers:
            stranger.socket.close()


def serve_within(lab, *limits):
    server = lab.start(tool("prlimit"), *limits, ROUNDEL, "serve", "job.yaml", "--dir", "run")
    server.await_output("listening")
    return server


@pytest.mark.parametrize(("files", "count"), [(128, 150), full_size(4096, 4500)])
def test_more_strangers_than_descriptors_stop_no_round_and_fill_no_disk(lab, files, count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count + 200), hard))
    lab.job(rounds=3, sites=2)
    server = serve_within(lab, f"--nofile={files}")
    empty_bytes = disk_bytes(lab, server)
    with trusting_tls().wrap_socket(socket.create_connection(("127.0.0.1", lab.port))) as heavy:
        heavy.sendall(announcement("PUT", BLOB, 8 * MB) + bytes(8 * MB - 1))
        assert disk_bytes(lab, server) - empty_bytes < MB // 4
        heavy.sendall(b"\0")
        assert heavy.recv(4096).startswith(b"HTTP/1.1 401")

    with Crowd(lab.port, count) as crowd:
        until(lambda: all(stranger.cuts for stranger in crowd.strangers), "all to be cut off")
        assert disk_bytes(lab, server) - empty_bytes < MB // 4
        # The sites come last, and from the strangers' own address.
        sites = [lab.puppet(f"site-{n}", gate="go", gated=3, **model(MB)) for n in (1, 2)]
        lab.await_round(2, timeout=240)
        assert crowd.thread.is_alive()
    (lab.folder / "go").touch()
    assert_undisturbed(lab, server, sites, model(MB))
    assert len(server.output.splitlines()) < 30


def test_a_site_that_announces_a_huge_update_is_left_out_unheard(lab):
    server, site, b = open_round(lab, "b", quorum=1)
    huge = {"digest": "ab" * 16, "size": GB}
    order = b.hears(result=result_of(huge))
    assert order["wanted"] == 0 and "above this run's limit" in order["rejection"]
    assert b.call("PUT", BLOB, 1000, blob=bytes(1000))[0] == NOT_FOUND
    assert disk_bytes(lab, server) < 10 * MB

    (lab.folder / "go").touch()
    site.finish()
    assert list(lab.status()["rounds"][0]["excluded"]) == ["b"]


def test_with_a_model_file_not_even_the_first_site_may_announce_a_huge_model(lab):
    (lab.folder / "start.safetensors").write_bytes(update_of(0))
    lab.job(rounds=1, model="start.safetensors")
    first = Caller(lab.port, lab.invite("a"))
    server = serve_within(lab)
    assert first.join()[0] == OK
    until(lambda: first.hears()["kind"] == "describe", "a call for its model")

    order = first.hears(result=result_of({"digest": "ab" * 16, "size": GB}, 0, kind="founding"))
    assert disk_bytes(lab, server) < 10 * MB
    assert order["kind"] == "unfit" and "above this run's limit" in order["rejection"]
    lab.puppet("a").finish()
    server.finish()
