"""A swarm of puppets, each on a host of a test network or all on the loopback address."""

import json
import re
import time

from harness import PUPPET, finals, free_port, until
from outcomes import trained

PORT = 7444


class Swarm:
    """Its peers are site-1, site-2 and so on, known here by their numbers. With `hosts`, each runs
    on the one of its number. A round ends only once `allow` has reached it."""

    def __init__(self, lab, founders, settings, hosts=(), prefix=(), **keys):
        self.lab, self.settings, self.keys = lab, settings, keys
        self.hosts = dict(enumerate(hosts, 1))
        self.prefix = prefix
        self.ports = {}
        self.peers = {}
        self.founders = range(1, founders + 1)
        addresses = {f"site-{number}": self.address(number) for number in self.founders}
        self.write_job("job.yaml", mode="swarm", swarm={"peers": addresses})
        self.allow(0)

    def write_job(self, name, **keys):
        (self.lab.folder / name).write_text(json.dumps({"name": "test"} | self.keys | keys))

    def address(self, number):
        if number in self.hosts:
            host = self.hosts[number].address
            return f"[{host}]:{PORT}" if ":" in host else f"{host}:{PORT}"
        return f"127.0.0.1:{self.port(number)}"

    def port(self, number):
        return self.ports.get(number) or self.ports.setdefault(number, free_port())

    def dir(self, number):
        return self.lab.folder / "runs" / f"test-site-{number}"

    def invite(self, number):
        """What its invite says. It is invited unless it has been."""
        path = self.lab.folder / f"site-{number}.invite"
        return json.loads((path if path.exists() else self.lab.invite(path.stem)).read_text())

    def start(self, number, **settings):
        prefix = self.hosts[number].prefix if number in self.hosts else self.prefix
        settings = self.settings | {"steps": "steps"} | settings
        self.peers[number] = self.lab.puppet(f"site-{number}", prefix, **settings)
        return self.peers[number]

    def found(self):
        for number in self.founders:
            self.start(number)
        return self

    def allow(self, round):
        with (self.lab.folder / "steps").open("ab") as steps:
            steps.truncate(round)

    def running(self):
        return [number for number, peer in self.peers.items() if peer.running]

    def await_training(self, round, *numbers, timeout=120):
        for number in numbers or self.running():
            self.peers[number].await_output(f"train {round} ", timeout)

    def status(self, number):
        return self.lab.status(self.dir(number))

    def says(self, number):
        return self.lab.roundel("status", self.dir(number)).stdout

    def rounds(self, number, field):
        return [entry[field] for entry in self.status(number)["rounds"]]

    def log(self, number):
        return self.lab.roundel("logs", self.dir(number)).stdout

    def proposer(self):
        """Of those that run, the last to say so."""
        claims = [
            (line, number)
            for number in self.running()
            for line in re.findall(r"^.*proposes from now on", self.log(number), re.MULTILINE)
        ]
        return max(claims)[1]

    def kill_while_sending(self, role, round):
        """Lets `round` end, and amid its all-reduce kills the "proposer" or another "reducer".
        Returns the seconds from then until all others have gone on to the next round."""
        self.await_training(round)
        number = self.proposer()
        if role == "reducer":
            number = max(set(self.running()) - {number})
        host = self.hosts[number]
        size = 4 * self.settings["elements"]
        host.throttle(size // 5)  # Time enough for the kill to come amid it.
        enough = host.sent_bytes() + size // 10
        self.allow(round)
        until(lambda: host.sent_bytes() > enough, "the all-reduce")
        self.peers[number].kill()
        killed = time.monotonic()
        others = [self.peers[other] for other in self.running()]
        assert not any(round + 1 in trained(peer) for peer in others), "the kill came too late"
        host.unthrottle()
        self.await_training(round + 1)
        return time.monotonic() - killed

    def finish(self, *numbers, timeout=120):
        """All must end with the same model and record."""
        numbers = numbers or list(self.peers)
        self.allow(self.keys["rounds"])
        endings = [finals(self.peers[number].finish(timeout=timeout)) for number in numbers]
        assert len(endings[0]) == 1
        assert endings == [endings[0]] * len(numbers)
        models = {(self.dir(number) / "model.safetensors").read_bytes() for number in numbers}
        assert len(models) == 1
        digests = {}
        for number in numbers:
            for entry in self.status(number)["rounds"]:
                assert digests.setdefault(entry["number"], entry["sha256"]) == entry["sha256"]

    def assert_as_under_a_coordinator(self):
        self.write_job("central.yaml", sites=len(self.peers))
        words = [f"{key}={value}" for key, value in self.settings.items()]
        self.lab.roundel("run", "central.yaml", "--dir", "central", "--", PUPPET, *words)
        expected = [entry["sha256"] for entry in self.lab.status("central")["rounds"]]
        assert self.rounds(1, "sha256") == expected


def names(*numbers):
    return sorted(f"site-{number}" for number in numbers)
