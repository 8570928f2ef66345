"""Servers on the loopback address that hold the key of an invite, and are not its peer."""

import hmac
import http.client
import http.server
import json
import ssl
import struct
import subprocess
import tempfile
import threading

from by_hand import ED25519_KEY_PREFIX, trusting_tls
from harness import until
from namespaces import tool


def knock_for(run, key):
    text = b"roundel knock 1\0" + bytes.fromhex(key)
    return hmac.digest(bytes.fromhex(run), text, "sha256").hex().encode()


def tls_of(invite):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    key = ED25519_KEY_PREFIX + bytes.fromhex(invite["secret"])
    with tempfile.TemporaryDirectory() as folder:
        for words in (
            "pkey -inform DER -out key.pem",
            "req -x509 -key key.pem -subj /CN=roundel -out certificate.pem",
        ):
            subprocess.run([tool("openssl"), *words.split()], input=key, cwd=folder, check=True)
        tls.load_cert_chain(f"{folder}/certificate.pem", f"{folder}/key.pem")
    return tls


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    onward = None

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        code, headers, body = self.server.answer(self)
        self.send_response(code)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = answer

    def finish(self):
        if self.onward is not None:
            self.onward.close()
        super().finish()

    def log_message(self, *_):
        pass


class KeyHolder(http.server.ThreadingHTTPServer):
    def __init__(self, port, invite):
        super().__init__(("127.0.0.1", port), Handler)
        self.key = invite["credential"]["key"]
        tls = tls_of(invite)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Callers hang up on it."""


class Impostor(KeyHolder):
    """Holds the key of one invite, shows the credential of another, and keeps all that it hears."""

    def __init__(self, port, holds, shows):
        super().__init__(port, holds)
        self.heard = []
        self.answers = {"/v1/key": self.key, "/v1/knock": json.dumps(shows["credential"])}

    def answer(self, request):
        self.heard.append((request.path, request.body, str(request.headers)))
        return 200, {"Roundel-Protocol": 1}, self.answers.get(request.path, "00" * 32).encode()

    def await_knocks(self, count):
        until(lambda: [path for path, *_ in self.heard].count("/v1/knock") >= count, "the knocks")

    def assert_it_heard_only_knocks(self, run):
        knock = ("/v1/knock", knock_for(run, self.key))
        assert {heard[:2] for heard in self.heard} == {("/v1/key", b""), knock}
        assert not any("site-" in headers or "Proof" in headers for *_, headers in self.heard)


class Spoiler(KeyHolder):
    """Stands in front of the peer at the port `to`, and passes everything on. Once `digest` is set,
    it lists in `offsets` the ranges asked of that blob, and `spoil(body, offset)` changes each."""

    def __init__(self, port, invite, to):
        super().__init__(port, invite)
        self.to = to
        self.digest = self.spoil = None
        self.offsets = []

    def answer(self, request):
        if request.onward is None:
            request.onward = http.client.HTTPSConnection(
                "127.0.0.1", self.to, timeout=60, context=trusting_tls()
            )
        request.onward.request(request.command, request.path, request.body, request.headers)
        answer = request.onward.getresponse()
        body = answer.read()
        if request.path == f"/v1/blob/{self.digest}" and "Roundel-Verdict" in answer.headers:
            [offset] = struct.unpack_from(">Q", bytes.fromhex(request.headers["Roundel-Proof"]), 25)
            self.offsets.append(offset)
            body = self.spoil(body, offset)
        return answer.status, dict(answer.headers), body
