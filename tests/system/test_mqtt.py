"""Federations through an MQTT broker."""

import contextlib
import json
import os
import random
import struct
import threading
import time
from pathlib import Path

import pytest
from brokers import Bystander, Mosquitto, Tap
from harness import FULL_SIZE, free_port, until
from middleboxes import certify
from outcomes import (
    MB,
    RESNET_50_BYTES,
    assert_all_end_alike,
    assert_undisturbed,
    full_size,
    model,
    trained,
)
from test_clocks import Clock
from test_relays import Tree

NAMES = ("site-1", "site-2")
USER, PASSWORD = "clinic", "open-sesame-4711"
LOGIN = {"ROUNDEL_MQTT_USERNAME": USER, "ROUNDEL_MQTT_PASSWORD": PASSWORD}
OPEN, DATA, ASK, CLOSE, STALE = range(5)


def listening_sockets(process):
    own = set()
    for path in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # Closed since it was listed.
            own.add(os.readlink(path))
    tables = [path for path in Path(f"/proc/{process.pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


@pytest.mark.parametrize("size", [3 * MB, full_size(RESNET_50_BYTES)])
def test_through_a_broker_that_caps_messages_and_restarts_amid_an_upload(lab, size):
    broker = Mosquitto(lab, f"max_packet_size {MB}", f"message_size_limit {MB}")
    halfway = threading.Event()

    def kill_halfway(_, carried):
        if carried > size // 2 and not halfway.is_set():
            broker.process.kill()
            halfway.set()

    tap = Tap(broker, kill_halfway)
    lab.job(rounds=2, sites=2, address=broker.address)
    lab.invite("site-2", "--address", tap.address)
    server = lab.serve()
    server.await_output(f"listening on the broker at {broker.address}")
    assert listening_sockets(server) == []
    sites = [lab.puppet(name, **model(size)) for name in NAMES]

    assert halfway.wait(120)
    server.await_output(f"cannot reach the broker at {broker.address}: Connection refused; check")
    assert lab.status()["round"] == 0 and trained(sites[1]) == [1]
    broker.start()
    assert_undisturbed(lab, server, sites, model(size))
    assert "connected to the broker" in server.output
    tap.close()


class Vandal:
    """Answers each message of the run with copies of it, whole and spoilt, on its topic and on the
    others, with an old one, and with garbage."""

    def __init__(self):
        self.random = random.Random(1)
        self.known = set()
        self.history = []
        self.sent = 0

    def __call__(self, client, topic, message):
        if message in self.known:
            return
        self.history.append((topic, message))
        flipped = bytearray(message)
        flipped[self.random.randrange(len(message))] ^= 1 << self.random.randrange(8)
        # A far higher serial would shut out all later frames, and this kind would end the stream.
        ahead = message[:52] + b"\x70" + message[53:]
        closing = message[:1] + b"\x03" + message[2:]
        garbage = self.random.randbytes(self.random.choice([0, 7, 200]))
        spoilt = [bytes(flipped), ahead, closing, message[: len(message) // 2], garbage]
        answers = [(topic, each) for each in [message, *spoilt]]
        answers += [
            self.random.choice(self.history),
            (self.random.choice(self.history)[0], message),
        ]
        if len(self.history) % 50 == 0:
            answers.append((topic, bytes(300_000)))
        for where, what in answers:
            self.known.add(what)
            client.publish(where, what, retain=self.random.random() < 0.3)
        self.sent += len(answers)


def test_a_third_client_sees_no_weights_and_changes_nothing(lab):
    broker = Mosquitto(lab)
    vandal = Vandal()
    third = Bystander(broker, vandal)
    settings = {"elements": MB // 8, "start": 1.1, "set": 2.2}
    lab.job(rounds=3, sites=2, address=broker.address, config={"motto": "for-sites-only"})
    server = lab.serve()
    sites = [lab.puppet(name, **settings, gate="go", gated=2) for name in NAMES]

    # A new coordinator remembers no frame, and finds the retained ones waiting.
    until(lambda: all(trained(site) == [1, 2] for site in sites), "round 2")
    server.kill()
    server = lab.serve()
    (lab.folder / "go").touch()
    assert_undisturbed(lab, server, sites, settings)
    third.close()

    seen = b"".join(topic + message for topic, message in vandal.history)
    assert len(seen) > 4 * MB and vandal.sent > 1000
    assert struct.pack("<f", 2.2) * 2 in (lab.dir / "model.safetensors").read_bytes()
    secrets = [struct.pack("<f", value) * 2 for value in (1.1, 2.2)]
    secrets += [b"site-1", b"for-sites-only", b"Roundel-Proof", b"data_offsets"]
    assert [secret for secret in secrets if secret in seen] == []


def test_a_replay_opens_nothing_and_a_slow_clock_is_no_replay(lab):
    broker = Mosquitto(lab)
    third = Bystander(broker)
    lab.job(rounds=1, sites=2, address=broker.address)
    server = lab.serve()
    first = lab.puppet("site-1")
    server.await_output("site-1: joined")
    second = lab.puppet("site-1", env=Clock(lab, "slow", -3 * 3600).env)
    assert "a newer process has joined" in first.finish(status=2)

    def frames(kind, from_site, stream=None):
        return [
            (topic, message)
            for topic, message in third.heard
            if message[:4] == bytes([1, kind, from_site, 0]) and stream in (None, message[36:52])
        ]

    until(lambda: frames(STALE, False), "the word that a serial is too low")
    topic, opening = frames(OPEN, True)[0]
    stream = opening[36:52]
    until(lambda: frames(CLOSE, True, stream) or frames(CLOSE, False, stream), "its end")
    for _ in range(2):  # After the first refusal, no answer to the real stream is under way.
        third.heard.clear()
        until(lambda: third.publish(topic, opening) or frames(STALE, False, stream), "a refusal")
    assert frames(DATA, False, stream) == []
    assert_all_end_alike(server, [second, lab.puppet("site-2")])
    third.close()


@pytest.mark.parametrize("cap", ["max_packet_size 3000", "message_size_limit 3000"])
def test_frames_shrink_to_a_small_cap(lab, cap):
    broker = Mosquitto(lab, cap)
    lab.job(rounds=1, sites=1, address=broker.address)
    server = lab.serve()
    assert_undisturbed(lab, server, [lab.puppet("site-1", **model(MB // 4))], model(MB // 4))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("max_packet_size 500", "raise its max_packet_size"),
        ("message_size_limit 500", "raise its max_packet_size and message_size_limit"),
        ("max_qos 0", "allows no QoS 1"),
    ],
)
def test_a_broker_that_cannot_carry_a_run_is_named(lab, setting, words):
    lab.job(rounds=1, address=Mosquitto(lab, setting).address)
    assert words in lab.puppet("site-1").finish(status=2)


def test_a_login_and_a_ca_come_from_the_environment(lab):
    certificates = certify(lab.folder / "certificates")
    access = f"user {USER}\ntopic readwrite hospitals/fl/#\n"
    broker = Mosquitto(lab, login=(USER, PASSWORD), access=access, certificates=certificates)
    trust = {"ROUNDEL_MQTT_CA": str(certificates / "ca.pem")}
    lab.job(rounds=1, sites=1, address=f"{broker.address}/hospitals/fl")
    lab.env |= LOGIN | trust
    lab.invite("elsewhere", "--address", broker.address)
    lab.invite("by-name", "--address", f"mqtts://localhost:{broker.port}/hospitals/fl")

    wrong = {"ROUNDEL_MQTT_PASSWORD": PASSWORD + "!"}
    for name, env, words in [
        ("site-1", wrong, "refused the login; check ROUNDEL_MQTT_USERNAME and"),
        ("site-1", dict.fromkeys(LOGIN, ""), "wants a login; set ROUNDEL_MQTT_USERNAME"),
        ("site-1", {"ROUNDEL_MQTT_USERNAME": ""}, "set both, or neither"),
        ("site-1", {"ROUNDEL_MQTT_CA": ""}, "cannot trust the broker"),
        ("site-1", {"ROUNDEL_MQTT_CA": "absent.pem"}, "cannot read absent.pem"),
        ("by-name", {}, "host name verification failed"),
        ("elsewhere", {}, "does not let this user use roundel/#"),
    ]:
        assert words in lab.puppet(name, env=env).finish(status=2)

    lab.env |= wrong
    server = lab.serve()
    server.await_output("refused the login")
    server.kill()
    lab.env |= LOGIN
    server = lab.serve()
    site = lab.puppet("site-1", env={"https_proxy": "http://127.0.0.1:9"}, **model(MB))
    assert_undisturbed(lab, server, [site], model(MB))
    for path in lab.folder.rglob("*"):
        assert not path.is_file() or PASSWORD.encode() not in path.read_bytes(), path


@pytest.mark.skipif(not FULL_SIZE, reason="waits for a timer; set ROUNDEL_FULL_SIZE=1")
def test_a_site_says_whether_it_waits_for_the_broker_or_the_coordinator(lab):
    broker = Mosquitto(lab)
    lab.job(rounds=1, sites=2, address=broker.address)
    lab.invite("lost", "--address", f"mqtt://localhost:{free_port()}")
    lost, early = lab.puppet("lost"), lab.puppet("early")
    lost.await_output("Connection refused; check the address, and that it is running")
    early.await_output("is up, but the coordinator does not answer through it")


def test_a_port_beside_the_broker_and_a_revoked_site(lab):
    broker = Mosquitto(lab)
    lab.job(rounds=1, sites=3, address=broker.address)
    direct = lab.invite("direct", "--address", f"127.0.0.1:{lab.port}")
    assert "frame_secret" not in json.loads(direct.read_text())
    server = lab.serve("--listen", f"127.0.0.1:{lab.port}")
    revoked = lab.puppet("revoked")
    server.await_output("revoked: joined")
    assert len(listening_sockets(server)) == 1
    lab.roundel("revoke", "run", "revoked")
    assert "revoked" in revoked.finish(status=2)
    assert_all_end_alike(server, [lab.puppet(name) for name in ("direct", *NAMES)])


def test_commands_with_a_brokers_address(lab):
    address = f"mqtt://127.0.0.1:{lab.port}"
    lab.job(rounds=1, sites=2, address=address)
    done = lab.run(dir="local")
    assert "without the job's broker" in done.stdout + done.stderr
    serve = ("serve", "job.yaml", "--plain", "--listen", "127.0.0.1:0")
    assert "--plain would show the run" in lab.roundel(*serve, status=2).stderr
    invite = ("invite", "job.yaml", "a", "--address", address, "--dir")
    assert "ROUNDEL_MQTT_CA" in lab.roundel(*invite, "run", "--ca", "system", status=2).stderr
    lab.job(rounds=1)
    assert "names that broker too" in lab.roundel(*invite, "run").stderr
    lab.swarm("a", "b", rounds=1)
    assert "peers dial each other" in lab.roundel(*invite, "swarm", status=2).stderr
    lab.swarm("a", "b", rounds=1, address=address)
    assert "broker cannot work with a swarm" in lab.roundel("check", "job.yaml", status=2).stderr


def test_a_relay_dials_up_through_the_broker(lab):
    broker = Mosquitto(lab)
    tree = Tree(lab, rounds=2, sites=1, address=broker.address)
    tree.relay("north", 1)
    below = ("invite", "job.yaml", "a", "--dir", "run", "--via", "north")
    assert "directly" in lab.roundel(*below, "--address", broker.address, status=2).stderr
    tree.invite("a", via="north")
    assert_all_end_alike(tree.coordinator, [lab.puppet("a")])
    assert [entry["included"] for entry in lab.status()["rounds"]] == [["north"]] * 2


@pytest.mark.parametrize("seconds", [full_size(20)])
def test_heartbeats_pass_a_slow_upload(lab, seconds):
    """Its window alone takes longer to drain than a coordinator waits for a heartbeat."""
    broker = Mosquitto(lab)
    size = 1_200_000
    tap = Tap(broker, lambda piece, _: time.sleep(piece * seconds / size))
    lab.job(rounds=1, sites=2, address=broker.address)
    lab.invite("site-2", "--address", tap.address)
    server = lab.serve()
    began = time.monotonic()
    assert_undisturbed(lab, server, [lab.puppet(n, **model(size)) for n in NAMES], model(size))
    assert time.monotonic() - began > seconds
    tap.close()
