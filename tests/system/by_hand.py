"""The site's side of docs/transport.md once more, able to say what no real site would."""

import ctypes
import hashlib
import hmac
import http.client
import json
import os
import ssl
import struct
import subprocess
import tempfile

from harness import ROUNDEL, until
from namespaces import tool

OK, NOT_FOUND, REFUSED, SUPERSEDED, TIMEOUT = 0, 3, 6, 7, 9  # As in src/net/proof.c.
ED25519_KEY_PREFIX = bytes.fromhex("302e020100300506032b657004220420")  # RFC 8410


class Hash128(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Hash128
    value = function(data, ctypes.c_size_t(len(data)))
    return struct.pack(">QQ", value.high, value.low)


def ref_of(blob):
    return {"digest": xxh3(blob).hex(), "size": len(blob)}


def update_of(value, dtype="F32", **more):
    """For the puppet's default model, with `more` entries in its header."""
    entries = {"t0": {"dtype": dtype, "shape": [4], "data_offsets": [0, 16]}} | more
    header = json.dumps(entries).encode()
    return struct.pack("<Q", len(header)) + header + struct.pack("<4f", *[value] * 4)


def hashed_form(value):
    def head(letter, number):
        return letter + struct.pack(">Q", number)

    if isinstance(value, dict):
        members = (hashed_form(name) + hashed_form(value[name]) for name in sorted(value))
        return head(b"o", len(value)) + b"".join(members)
    if isinstance(value, list):
        return head(b"a", len(value)) + b"".join(map(hashed_form, value))
    if isinstance(value, str):
        return head(b"s", len(value.encode())) + value.encode()
    return head(b"i", value)


def signed(document, purpose, secret):
    statement = purpose.encode().ljust(32, b"\0") + hashlib.sha256(hashed_form(document)).digest()
    with tempfile.NamedTemporaryFile() as key, tempfile.NamedTemporaryFile() as text:
        os.write(key.fileno(), ED25519_KEY_PREFIX + bytes.fromhex(secret))
        os.write(text.fileno(), statement)
        sign = ["pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey", key.name, "-in"]
        signature = subprocess.check_output([tool("openssl"), *sign, text.name])
    return document | {"signature": signature.hex()}


def trusting_tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def ask(port, method, path, body=None, headers=None):
    """The status code, headers and body of the answer from that port of the loopback address."""
    connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=trusting_tls())
    try:
        connection.request(method, path, body, headers or {})
        answer = connection.getresponse()
        return answer.status, answer.headers, answer.read()
    finally:
        connection.close()


class Caller:
    """Its calls return a verdict's status and the body, or for lack of one the HTTP code."""

    def __init__(self, port, invite):
        self.port = port
        invite = json.loads(invite.read_text())
        self.credential, self.secret = invite["credential"], invite["secret"]
        self.session, self.key = bytes(16), bytes(32)
        self.counter = self.sequence = 0
        self.decision = self.order = None

    def join(self, again=False):
        """As a new process, or `again` as the one that joined last."""
        application = {
            "credential": self.credential,
            "challenge": ask(self.port, "GET", "/v1/challenge")[2].decode(),
            "nonce": os.urandom(32).hex(),
            "instance": self.decision["instance"] if again else 0,
            "voucher": self.decision["voucher"] if again else bytes(32).hex(),
        }
        body = json.dumps(signed(application, "roundel application 1", self.secret))
        code, _, answer = ask(self.port, "POST", "/v1/join", body)
        if code != 200:
            return code, answer
        decision = json.loads(answer)
        if decision["status"] == OK:
            self.decision = decision
            self.session, self.key = (bytes.fromhex(decision[k]) for k in ("session", "key"))
        return decision["status"], answer

    def call(self, method, path, size, message=None, blob=None):
        self.counter += 1
        digest = bytes(32) if message is None else hashlib.sha256(message).digest()
        lane = 1 if message is None else 0
        fields = self.session + struct.pack(">BQQQ", lane, self.counter, 0, size) + digest
        mac = hmac.digest(self.key, b"P" + fields + f"{method} {path}".encode(), "sha256")
        body = message
        if blob is not None:
            body = blob + hmac.digest(self.key, b"S" + mac + xxh3(blob), "sha256")
        proof = {"Roundel-Proof": (fields + mac).hex()}
        code, headers, answer = ask(self.port, method, path, body, proof)
        verdict = headers["Roundel-Verdict"]
        return (code if verdict is None else int(verdict[:2], 16)), answer

    def get(self, ref):
        status, answer = self.call("GET", f"/v1/blob/{ref['digest']}", ref["size"])
        return status, answer[:-32] if status == OK else answer

    def put(self, blob):
        return self.call("PUT", f"/v1/blob/{xxh3(blob).hex()}", len(blob), blob=blob)

    def report(self, **fields):
        """Claims to be busy, so that the answer comes at once, and keeps that as `order`."""
        self.sequence += 1
        model = self.order["model"] if self.order else {}
        digests = {part: ref["digest"] for part, ref in model.items() if ref}
        usual = {"activity": "training", "layout": digests.get("layout")}
        for key in fields.keys() & {"result", "evaluation"}:
            fields[key] = fields[key] | {"base": digests.get("weights")}
        message = json.dumps(usual | fields | {"sequence": self.sequence}).encode()
        status, answer = self.call("POST", "/v1/message", len(message), message)
        if status == OK:
            self.order = json.loads(answer)
        return status, answer

    def hears(self, **fields):
        """The order in answer to a report that has to be accepted."""
        status, answer = self.report(**fields)
        assert status == OK, answer
        return self.order


def serve(lab, *options, dir="run"):
    server = lab.start(ROUNDEL, "serve", "job.yaml", "--dir", dir, *options)
    server.await_output("listening")
    return server


def open_round(lab, *names, **keys):
    """Round 1 of a run of these callers and the puppet `a`, which waits for a file `go`."""
    lab.job(**{"rounds": 1, "sites": 1 + len(names), "linger": "0s"} | keys)
    callers = [Caller(lab.port, lab.invite(name)) for name in names]
    server = serve(lab)
    site = lab.puppet("a", gate="go", set=1)
    for caller in callers:
        assert caller.join()[0] == OK
    until(lambda: all([caller.hears()["kind"] == "train" for caller in callers]), "round 1")
    return server, site, *callers


def result_of(blob_ref, round=1, **fields):
    return {
        "kind": "update",
        "serial": max(round, 1),
        "round": round,
        "examples": 1,
        "blob": blob_ref,
    } | fields


def deliver(caller, blob, **fields):
    result = result_of(ref_of(blob), **fields)
    until(lambda: caller.hears(result=result)["wanted"], "a call for the update")
    assert caller.put(blob)[0] == OK
