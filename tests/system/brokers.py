"""Debian's mosquitto on the loopback address, and what else stands around a broker."""

import contextlib
import getpass
import shutil
import socket
import struct
import subprocess
import threading

from harness import free_port
from middleboxes import UNPACKED, await_port
from namespaces import tool


def program(path):
    return shutil.which(UNPACKED / path) or tool(path.rpartition("/")[2])


class Mosquitto:
    """`settings` are lines of its configuration. `login` is a user and a password."""

    def __init__(self, lab, *settings, login=None, access=None, certificates=None):
        self.lab = lab
        self.port = free_port()
        self.address = f"mqtt{'s' if certificates else ''}://127.0.0.1:{self.port}"
        self.folder = lab.folder / f"mosquitto-{self.port}"
        self.folder.mkdir()
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", *settings]
        if login:
            passwords = self.folder / "passwords"
            argv = [program("usr/bin/mosquitto_passwd"), "-c", "-b", passwords, *login]
            subprocess.run(argv, check=True, capture_output=True)
        lines.append(f"password_file {passwords}" if login else "allow_anonymous true")
        if access:
            (self.folder / "access").write_text(access)
            lines.append(f"acl_file {self.folder}/access")
        if certificates:
            lines += [f"certfile {certificates}/fullchain.pem", f"keyfile {certificates}/key.pem"]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        config = self.folder / "mosquitto.conf"
        self.process = self.lab.start(program("usr/sbin/mosquitto"), "-c", config)
        await_port(self.port, self.process)


def text(value):
    return struct.pack(">H", len(value)) + value


class Bystander:
    """An MQTT 3.1.1 client without an invite, subscribed to every topic.

    It keeps each topic and message in `heard`, and calls `react` with it, on its own thread.
    """

    def __init__(self, broker, react=None):
        self.heard = []
        self.react = react
        self.socket = socket.create_connection(("127.0.0.1", broker.port))
        self.file = self.socket.makefile("rb")
        self.send(0x10, text(b"MQTT") + b"\x04\x02\x00\x00" + text(b""))
        self.send(0x82, b"\x00\x01" + text(b"#") + b"\x00")
        assert [self.receive(), self.receive()] == [(0x20, b"\0\0"), (0x90, b"\0\1\0")]
        self.thread = threading.Thread(target=self.listen, daemon=True)
        self.thread.start()

    def send(self, kind, body):
        head, size = [kind], len(body)
        while size >= 128:
            head.append(size % 128 + 128)
            size //= 128
        self.socket.sendall(bytes([*head, size]) + body)

    def receive(self):
        kind, size = self.file.read(1)[0], 0
        for shift in range(0, 28, 7):
            digit = self.file.read(1)[0]
            size += digit % 128 << shift
            if digit < 128:
                break
        return kind, self.file.read(size)

    def publish(self, topic, message, retain=False):
        self.send(0x32 + retain, text(topic) + b"\x00\x01" + message)

    def listen(self):
        with contextlib.suppress(IndexError, OSError):
            while True:
                kind, body = self.receive()
                if kind >> 4 == 3:
                    end = 2 + int.from_bytes(body[:2])
                    self.heard.append((body[2:end], body[end:]))
                    if self.react:
                        self.react(self, *self.heard[-1])

    def close(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.file.close()
        self.socket.close()


class Tap:
    """Leads to a broker. Before it passes bytes on to there, it calls `watch` with their number
    and with the number that their connection has carried before."""

    def __init__(self, broker, watch):
        self.broker = broker
        self.watch = watch
        self.listener = socket.create_server(("127.0.0.1", free_port()))
        self.address = f"mqtt://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError), self.listener:
            while True:
                near = self.listener.accept()[0]
                threading.Thread(target=self.serve, args=[near], daemon=True).start()

    def serve(self, near):
        place = ("127.0.0.1", self.broker.port)
        with contextlib.suppress(OSError), near, socket.create_connection(place) as far:
            back = threading.Thread(target=self.carry, args=[far, near, None], daemon=True)
            back.start()
            self.carry(near, far, self.watch)
            back.join()

    def carry(self, source, sink, watch):
        total = 0
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(65536):
                if watch:
                    watch(len(piece), total)
                total += len(piece)
                sink.sendall(piece)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
