"""Federations across links that are slow, long, lossy, cut or renumbered."""

import re
import sys

import pytest
from harness import ROUNDEL, until
from namespaces import Name, Network
from outcomes import (
    MB,
    RESNET_50_BYTES,
    assert_all_end_alike,
    assert_undisturbed,
    full_size,
    model,
    trained,
)

PORT = 7443
SILENCE_S = 12  # After which a site is taken for dead.


@pytest.fixture
def network():
    with Network() as network:
        yield network


def serve_on(lab, host):
    """On every interface, since the job's address is not a loopback one."""
    server = lab.start(*host.prefix, ROUNDEL, "serve", "job.yaml", "--dir", "run")
    server.await_output("listening")
    return server


def start(lab, center, hosts, settings, **keys):
    """A coordinator, and on each host a puppet that trains once there is a file go-NUMBER."""
    lab.job(address=f"https://{center.address}:{PORT}", sites=len(hosts), **keys)
    server = serve_on(lab, center)
    return server, [
        lab.puppet(f"site-{number}", host.prefix, gate=f"go-{number}", **settings)
        for number, host in enumerate(hosts, 1)
    ]


def let_go(lab, *numbers):
    for number in numbers:
        (lab.folder / f"go-{number}").touch()


def test_an_upload_that_outlasts_the_silence_limit_starves_no_heartbeat(lab, network):
    size, transfer_s = 2 * MB, SILENCE_S + 2
    center, slow, fast = (network.host() for _ in range(3))
    server, sites = start(lab, center, [slow, fast], model(size), rounds=1, quorum=1)
    sites[0].await_output("train 1")
    slow.throttle(size // transfer_s, queue_ms=1000)
    let_go(lab, 1, 2)
    lab.await_round(1)
    slow.unthrottle()

    assert_undisturbed(lab, server, sites, model(size))
    assert lab.status()["rounds"][0]["seconds"] > SILENCE_S
    assert re.search(r"waiting for .*site-1 \(alive, sending", server.output)
    assert "taken for dead" not in server.output


@pytest.mark.parametrize(("size", "transfer_s"), [full_size(RESNET_50_BYTES, 60)])
def test_resnet_50_at_a_minute_a_transfer_beside_a_busy_core(lab, network, size, transfer_s):
    center, *hosts = (network.host() for _ in range(3))
    for host in hosts:
        host.throttle(size // transfer_s)
    lab.start(sys.executable, "-c", "import signal\nsignal.alarm(1200)\nwhile True: pass")
    let_go(lab, 1, 2)
    server, sites = start(lab, center, hosts, model(size), rounds=1)

    assert_undisturbed(lab, server, sites, model(size), timeout=900)
    assert lab.status()["rounds"][0]["seconds"] > transfer_s
    assert "taken for dead" not in server.output


@pytest.mark.parametrize(("size", "rounds"), [(MB // 5, 2), full_size(2 * MB, 5)])
def test_delay_and_loss_change_no_byte(lab, network, size, rounds):
    center, far, lossy = network.host(), network.host(delay_ms=75), network.host(delay_ms=5)
    far.lose(1)
    lossy.lose(5)
    let_go(lab, 1, 2)
    server, sites = start(lab, center, [far, lossy], model(size), rounds=rounds)

    assert_undisturbed(lab, server, sites, model(size), timeout=900)
    assert lossy.packets_lost() > 0
    assert all(r["seconds"] > 4 * 0.075 for r in lab.status()["rounds"])  # Two round trips.


def test_a_partition_holds_the_round_until_a_quorum_is_back(lab, network):
    center, *hosts = (network.host() for _ in range(4))
    server, sites = start(lab, center, hosts, model(MB), rounds=2)
    for site in sites:
        site.await_output("train 1")
    hosts[1].cut()
    hosts[2].cut()
    let_go(lab, 1, 2, 3)

    until(lambda: server.output.count("taken for dead") == 2, "both to be named")
    silences = re.findall(r"site-([23]).*silent for (\d+)s; taken for dead", server.output)
    assert sorted(number for number, _ in silences) == ["2", "3"]
    assert all(int(seconds) < 15 for _, seconds in silences)
    for site in sites[1:]:
        site.await_output("waiting for the coordinator")
    assert lab.status()["round"] == 0

    hosts[1].heal()
    lab.await_round(2)
    hosts[2].heal()
    assert_all_end_alike(server, sites)
    assert [r["included"] for r in lab.status()["rounds"]] == [["site-1", "site-2"]] * 2
    assert [trained(site) for site in sites] == [[1, 2], [1, 2], [1]]


@pytest.mark.parametrize("size", [4 * MB, full_size(RESNET_50_BYTES)])
def test_a_site_whose_address_changes_resumes_its_upload(lab, network, size):
    center, first, host = (network.host() for _ in range(3))
    server, sites = start(lab, center, [first, host], model(size), rounds=1)
    sites[1].await_output("train 1")
    host.cut_after(size * 3 // 4)
    let_go(lab, 1, 2)
    until(host.packets_lost, "the upload to break off")
    host.move()
    sent_before = host.sent_bytes()
    host.heal()

    assert_undisturbed(lab, server, sites, model(size))
    assert size // 4 < host.sent_bytes() - sent_before < size  # It did not start over.
    assert "taken for dead" not in server.output


def test_sites_follow_the_name_of_a_coordinator_that_moves(lab, network):
    old, new, *hosts = (network.host() for _ in range(4))
    name = Name(lab.folder, "coordinator.test", old)
    lab.job(address=f"https://{name.text}:{PORT}", sites=2, rounds=2)
    server = serve_on(lab, old)
    sites = [
        lab.puppet(f"site-{n}", [*host.prefix, *name.prefix], gate="go", gated=2, **model(MB))
        for n, host in enumerate(hosts, 1)
    ]
    for site in sites:
        site.await_output("train 2")

    old.cut()
    server.kill()
    name.point_at(new)
    server = serve_on(lab, new)
    (lab.folder / "go").touch()
    assert_undisturbed(lab, server, sites, model(MB))
    assert "taken for dead" not in server.output


def test_a_coordinator_that_is_renumbered_needs_only_new_invites(lab, network):
    center, *hosts = (network.host() for _ in range(3))
    server, sites = start(lab, center, hosts, model(MB) | {"gated": 2}, rounds=2)
    for site in sites:
        site.await_output("train 2")

    center.move()
    let_go(lab, 1, 2)
    fresh = []
    for number, (host, site) in enumerate(zip(hosts, sites, strict=True), 1):
        site.kill()
        lab.invite(f"site-{number}", "--address", f"https://{center.address}:{PORT}")
        fresh.append(lab.puppet(f"site-{number}", host.prefix, **model(MB)))
    assert_all_end_alike(server, fresh)
    assert [trained(site) for site in fresh] == [[2], [2]]
    assert lab.status()["rounds"][0]["included"] == ["site-1", "site-2"]


def test_one_coordinator_serves_ipv4_and_ipv6_hosts(lab, network):
    center, four, six = (network.host() for _ in range(3))
    if not center.run("ip", "-6", "address", "show", "dev", "lo"):
        pytest.skip("this kernel has no IPv6")
    center.ip("address add 2001:db8::1/64 dev eth0 nodad")
    six.ip("address flush dev eth0 scope global", "address add 2001:db8::2/64 dev eth0 nodad")
    lab.job(rounds=2, address=f"https://2001:db8::1:{PORT}")
    assert f"write https://[2001:db8::1]:{PORT}" in lab.serve().finish(status=2)

    lab.job(rounds=2, sites=2, address=f"https://[2001:db8::1]:{PORT}")
    lab.invite("site-1", "--address", f"https://{center.address}:{PORT}")
    server = serve_on(lab, center)
    sites = [
        lab.puppet("site-1", four.prefix, **model(MB)),
        lab.puppet("site-2", six.prefix, **model(MB)),
    ]
    assert_undisturbed(lab, server, sites, model(MB))
