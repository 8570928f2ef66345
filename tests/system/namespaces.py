"""Hosts in network namespaces, joined by a switch that has a namespace of its own.

Nothing here touches the machine's own network, and no host has a route out. A namespace has no
name: it lives as long as a `cat` that reads a pipe from this process, so it cannot collide with
another test's, and goes away even if the tests are killed.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# Debian keeps these tools off an ordinary user's path.
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
# An ordinary user owns networks only inside a user namespace.
ROOTLESS = os.geteuid() != 0


def tool(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"needs the program {name}")


class Namespace:
    def __init__(self, parent=None):
        user = ["--map-root-user"] if ROOTLESS and parent is None else []
        argv = [*(parent.prefix if parent else ()), tool("unshare"), *user, "--net"]
        self.holder = subprocess.Popen(
            [*argv, "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        if not self.holder.stdout.readline():
            pytest.skip(f"may not make network namespaces: {self.close()}")
        self.pid = self.holder.pid
        user = ["--user", "--preserve-credentials"] if ROOTLESS else []
        # Put before a command, this runs it here, in the same process.
        self.prefix = [tool("nsenter"), f"--target={self.pid}", *user, "--net"]

    def close(self):
        return self.holder.communicate()[1].decode().strip()

    def run(self, name, *words, script=None):
        argv = [*self.prefix, tool(name), *words]
        done = subprocess.run(argv, input=script, capture_output=True, text=True)
        assert done.returncode == 0, f"{argv} {script}: {done.stderr}"
        return done.stdout

    def traffic(self, device):
        """The bytes that it has received and sent, with every header."""
        counts = Path(f"/proc/{self.pid}/net/dev").read_text().split(f"{device}:")[1].split()
        return int(counts[0]), int(counts[8])

    def ip(self, *commands):
        self.run("ip", "-batch", "-", script="\n".join(commands) + "\n")


class Host(Namespace):
    """Its `eth0` leads to the switch's `port`."""

    def __init__(self, network, delay_ms):
        super().__init__(network.switch)
        self.network = network
        self.port = f"port{len(network.hosts)}"
        self.cable = None
        network.hosts.append(self)
        if delay_ms > 0:
            self.lay_long_cable(delay_ms)
        else:
            network.switch.ip(f"link add {self.port} type veth peer name eth0 netns {self.pid}")
        network.switch.ip(f"link set {self.port} master switch up")
        self.ip("link set lo up", "link set eth0 up")
        self.move()

    def lay_long_cable(self, delay_ms):
        if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            pytest.skip("may not use /dev/net/tun")
        script = Path(__file__).with_name("long_cable.py")
        self.cable = subprocess.Popen(
            [*self.network.switch.prefix, sys.executable, script, self.port, "eth0", str(delay_ms)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.cable.stdout.readline(), "the cable did not start"
        self.network.switch.ip(f"link set eth0 netns {self.pid}")

    def close(self):
        if self.cable is not None:
            self.cable.communicate()
        return super().close()

    def move(self):
        """Takes a new address. Connections on the old one die without a word."""
        self.network.addresses += 1
        self.address = f"192.0.2.{self.network.addresses}"
        self.ip("address flush dev eth0", f"address add {self.address}/24 dev eth0")

    def sent_bytes(self):
        return self.traffic("eth0")[1]

    def received_bytes(self):
        return self.traffic("eth0")[0]

    def throttle(self, bytes_per_s, queue_ms=200):
        """Each way, behind a queue that drops what would wait longer."""
        shape = f"root tbf rate {bytes_per_s}bps burst 16kb latency {queue_ms}ms".split()
        self.run("tc", "qdisc", "replace", "dev", "eth0", *shape)
        self.network.switch.run("tc", "qdisc", "replace", "dev", self.port, *shape)

    def unthrottle(self):
        self.run("tc", "qdisc", "delete", "dev", "eth0", "root")
        self.network.switch.run("tc", "qdisc", "delete", "dev", self.port, "root")

    def lose(self, percent):
        """Drops this share of the IP packets to and from the host, without a word."""
        chance = f"numgen random mod 100 < {percent}" if percent < 100 else ""
        self.drop(*(f"{way} {self.port} ether type ip {chance}" for way in ("iifname", "oifname")))

    def cut_from(self, *others):
        self.drop(
            *(f"iifname {self.port} oifname {other.port}" for other in others),
            *(f"iifname {other.port} oifname {self.port}" for other in others),
        )

    def refuse_callers(self):
        """As behind NAT: only connections that the host opens get through."""
        self.drop(f"oifname {self.port} tcp flags & (syn | ack) == syn")

    def cut_after(self, sent_bytes):
        self.drop(f"iifname {self.port} quota over {sent_bytes} bytes")

    def drop(self, *matches):
        rules = "".join(f"{match} counter drop;" for match in matches)
        table = f"table bridge {self.port}"
        chain = f"chain loss {{ type filter hook forward priority 0; {rules} }}"
        # With packets of the usual size: a veth would carry, and so lose, 64 KiB at a time.
        for namespace in self.network.hosts:
            namespace.ip("link set eth0 gso_max_segs 1")
        script = f"{table}\nflush {table}\n{table} {{\n{chain}\n}}\n"
        self.network.switch.run("nft", "-f", "-", script=script)

    def packets_lost(self):
        words = self.network.switch.run("nft", "list", "table", "bridge", self.port).split()
        return sum(int(words[at + 1]) for at, word in enumerate(words) if word == "packets")

    def cut(self):
        self.lose(100)

    def heal(self):
        self.network.switch.run("nft", "delete", "table", "bridge", self.port)


class Name:
    """A host name that only commands behind `prefix` know, and they know no other."""

    def __init__(self, folder, text, host):
        if os.path.exists("/run/nscd/socket"):
            pytest.skip("nscd would answer from outside the namespace")
        self.text = text
        self.hosts, sources = folder / "hosts", folder / "nsswitch.conf"
        sources.write_text("hosts: files\n")
        self.hosts.touch()
        self.point_at(host)
        script = (
            'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && '
            'shift 2 && exec "$@"'
        )
        self.prefix = [tool("unshare"), "--mount", "sh", "-c", script, "-", self.hosts, sources]
        if subprocess.run([*host.prefix, *self.prefix, "true"], capture_output=True).returncode:
            pytest.skip("may not make mount namespaces")

    def point_at(self, host):
        with self.hosts.open("r+") as file:  # In place, and never empty.
            file.write(f"{host.address:15} {self.text}\n")


class Network:
    def __init__(self):
        self.switch = Namespace()
        self.hosts = []
        self.addresses = 0

    def __enter__(self):
        self.switch.ip("link add switch type bridge", "link set switch up")
        return self

    def __exit__(self, *_):
        for namespace in (*self.hosts, self.switch):
            namespace.close()

    def host(self, delay_ms=0):
        """A new host, whose packets take `delay_ms` to or from the switch."""
        return Host(self, delay_ms)
