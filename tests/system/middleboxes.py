"""What stands between a site and its coordinator. All of it listens on the loopback address."""

import asyncio
import os
import re
import shutil
import socket
import ssl
import struct
import subprocess
import threading
import time

from harness import ROOT, free_port, until
from namespaces import tool

UNPACKED = ROOT / "build-unpacked"


def await_port(port, process):
    def is_open():
        assert process.running, process.output
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(is_open, f"port {port}")


def certify(folder, host="127.0.0.1"):
    """Makes ca.pem, and key.pem and fullchain.pem for `host`, in a new folder."""
    folder.mkdir()
    request = [tool("openssl"), "req", "-x509", "-noenc", "-days", "30"]
    request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    for words in (
        "-subj /CN=authority -keyout ca-key.pem -out ca.pem",
        "-subj /CN=ingress -keyout key.pem -out fullchain.pem -CA ca.pem -CAkey ca-key.pem"
        f" -addext subjectAltName=IP:{host} -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run([*request, *words.split()], cwd=folder, check=True, capture_output=True)
    return folder


class Nginx:
    """On a file of examples/deploy/ with other addresses, leading to the lab's port."""

    def __init__(self, lab, example, certificates=None):
        self.port = free_port()
        self.folder = lab.folder / f"nginx-{self.port}"
        self.folder.mkdir()
        program = shutil.which(UNPACKED / "usr/sbin/nginx")
        modules = UNPACKED / "usr/lib/nginx/modules"
        if program is None:
            program, modules = tool("nginx"), "/usr/lib/nginx/modules"

        text = (ROOT / "examples/deploy" / example).read_text()
        for old, new in {
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "listen [::]:443": "# ",
            "127.0.0.1:7443": f"127.0.0.1:{lab.port}",
            "127.0.0.1:8080": f"127.0.0.1:{lab.port}",
            "/etc/ssl/roundel": str(certificates),
        }.items():
            text = text.replace(old, new)
        assert re.findall(r"^ *listen ([^ ;]+)", text, re.MULTILINE) == [f"127.0.0.1:{self.port}"]

        if "\nstream {" not in text:
            kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
            paths = "".join(f"{kind}_temp_path {kind};\n" for kind in kinds)
            text = f"http {{\naccess_log access.log;\n{paths}{text}}}\n"
        module = f"{modules}/ngx_stream_module.so"
        (self.folder / "nginx.conf").write_text(
            (f"load_module {module};\n" if os.path.exists(module) else "")
            + "daemon off; master_process off; pid nginx.pid; error_log stderr warn; events {}\n"
            + text
        )
        self.argv = (program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr")
        self.lab = lab
        self.start()

    def start(self):
        self.process = self.lab.start(*self.argv)
        await_port(self.port, self.process)

    def answers(self):
        """The method and the status code of each request so far."""
        lines = (self.folder / "access.log").read_text().splitlines()
        fields = [line.split('"') for line in lines]
        return [(field[1].split(" ")[0], int(field[2].split()[0])) for field in fields]


class Tinyproxy:
    """A forward proxy that wants a login and leads only to the lab's port."""

    def __init__(self, lab, user, password):
        self.port = free_port()
        config = lab.folder / "tinyproxy.conf"
        config.write_text(
            f"Port {self.port}\nListen 127.0.0.1\nLogLevel Connect\nTimeout 600\n"
            f"ConnectPort {lab.port}\nBasicAuth {user} {password}\n"
        )
        self.process = lab.start(tool("tinyproxy"), "-d", "-c", config)
        await_port(self.port, self.process)


class Forwarder:
    """Carries connections to a port, and keeps what passed on each in `heard`.

    One that is idle for `idle_s` is reset, or with `silently` swallows all from then on. With
    `certificates` the forwarder ends TLS.
    """

    def __init__(self, to, idle_s=None, silently=False, certificates=None):
        self.to, self.idle_s, self.silently = to, idle_s, silently
        self.heard = []  # For each connection, the bytes from the caller and those to it.
        self.dropped = 0
        self.tls = None
        if certificates is not None:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificates / "fullchain.pem", certificates / "key.pem")
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.closing = threading.Event()
        self.thread = threading.Thread(target=asyncio.run, args=[self.serve()])

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.thread.join()

    async def serve(self):
        server = await asyncio.start_server(self.carry, sock=self.listener, ssl=self.tls)
        await asyncio.to_thread(self.closing.wait)
        server.close()

    async def carry(self, from_caller, to_caller):
        writers, pumps = [to_caller], []
        moved_at = time.monotonic()

        async def pump(reader, writer, record):
            nonlocal moved_at
            try:
                while data := await reader.read(1 << 16):
                    moved_at = time.monotonic()
                    record += data
                    writer.write(data)
                    await writer.drain()
            except OSError:
                pass

        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self.to)
            writers.append(to_server)
            self.heard.append((up := bytearray(), down := bytearray()))
            pumps.append(asyncio.create_task(pump(from_caller, to_server, up)))
            pumps.append(asyncio.create_task(pump(from_server, to_caller, down)))
            while self.idle_s is None or time.monotonic() - moved_at < self.idle_s:
                ended, _ = await asyncio.wait(pumps, timeout=0.1, return_when="FIRST_COMPLETED")
                if ended:
                    return
            self.dropped += 1
            for task in pumps:
                task.cancel()
            if self.silently:
                await asyncio.Event().wait()
            for writer in writers:
                at_once = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, at_once
                )
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            for writer in writers:
                writer.close()
