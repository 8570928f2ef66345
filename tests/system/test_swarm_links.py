"""Swarms whose peers die, are cut off, cannot be dialled, are slow or hold damaged models."""

import hashlib
import json
import struct

import pytest
from by_hand import ref_of
from harness import free_port, until
from impostors import Spoiler
from namespaces import Network
from outcomes import MB, RESNET_50_BYTES, full_size, model, trained
from swarms import Swarm, names


@pytest.fixture
def network():
    with Network() as network:
        yield network


def hosts_of(network, count):
    return [network.host() for _ in range(count)]


@pytest.mark.parametrize(
    ("victims", "size"), [(["proposer"], MB), full_size(["proposer", "reducer"], RESNET_50_BYTES)]
)
def test_five_peers_outlive_deaths_amid_a_round_and_then_all(lab, network, victims, size):
    swarm = Swarm(lab, 5, model(size), hosts_of(network, 5), rounds=5).found()
    swarm.allow(1)
    included = [names(*swarm.running())]
    for round, victim in enumerate(victims, 2):
        swarm.kill_while_sending(victim, round)
        included.append(names(*swarm.running()))
    survivors = swarm.running()
    until(lambda: swarm.rounds(survivors[0], "included") == included, "the record")
    for number in survivors:
        assert trained(swarm.peers[number]) == list(range(1, round + 2))
    committed = swarm.rounds(survivors[0], "sha256")

    for peer in swarm.peers.values():
        peer.kill()
    swarm.found()
    swarm.await_training(round + 1)
    swarm.finish(timeout=600)
    assert swarm.rounds(survivors[0], "sha256")[:round] == committed


def test_a_minority_commits_nothing_and_carries_on_after_healing(lab, network):
    hosts = hosts_of(network, 5)
    swarm = Swarm(lab, 5, model(MB // 10), hosts, rounds=3, quorum=2).found()
    swarm.await_training(1)
    # The minority has the proposer and enough updates for a round. It lacks only the votes.
    proposer = swarm.proposer()
    minority = [proposer, proposer % 5 + 1]
    majority = sorted(set(swarm.peers) - set(minority))
    for number in minority:
        swarm.hosts[number].cut_from(*(swarm.hosts[other] for other in majority))
    swarm.allow(2)

    swarm.await_training(3, *majority)
    for number in minority:
        until(lambda n=number: "2 of the 5 voters" in swarm.says(n), "it to say why it waits")
        until(lambda n=number: swarm.status(n)["waiting_for"] == names(*majority), "the names")
        assert swarm.status(number)["round"] == 0
        assert trained(swarm.peers[number]) == [1]

    for number in minority:
        swarm.hosts[number].heal()
    for number in minority:
        until(lambda n=number: swarm.status(n)["round"] == 2, "it to catch up")
    swarm.finish()
    assert swarm.rounds(majority[0], "included")[:2] == [names(*majority)] * 2


@pytest.mark.parametrize("listens", [True, full_size(False)])
def test_a_peer_that_cannot_be_dialled_contributes(lab, network, listens):
    """It says so, or it gives an address at which its router lets nobody in."""
    *_, hidden = hosts = hosts_of(network, 3)
    hidden.refuse_callers()
    swarm = Swarm(lab, 2, model(MB), hosts, rounds=2, sites=3).found()
    swarm.start(3, **({"listen": swarm.address(3)} if listens else {}))
    swarm.finish()
    assert swarm.rounds(3, "included") == [names(1, 2, 3)] * 2
    assert (hidden.packets_lost() > 0) == listens
    swarm.assert_as_under_a_coordinator()


@pytest.mark.parametrize(("size", "transfer_s"), [(2 * MB, 0.5), full_size(RESNET_50_BYTES, 30)])
def test_a_slow_link_gets_a_smaller_shard_and_the_bytes_stay(lab, network, size, transfer_s):
    *_, slow = hosts = hosts_of(network, 4)
    slow.throttle(size // transfer_s)
    swarm = Swarm(lab, 4, model(size), hosts, rounds=3).found()
    swarm.allow(2)
    swarm.await_training(3, timeout=600)
    before = slow.sent_bytes()
    swarm.finish(timeout=600)
    # An equal share would cost it 1.5 models, and none costs its own update.
    assert size < slow.sent_bytes() - before < 1.3 * size
    swarm.assert_as_under_a_coordinator()


def test_peers_on_ipv6(lab, network):
    hosts = hosts_of(network, 3)
    if not hosts[0].run("ip", "-6", "address", "show", "dev", "lo"):
        pytest.skip("this kernel has no IPv6")
    for number, host in enumerate(hosts, 1):
        host.address = f"2001:db8::{number}"
        host.ip("address flush dev eth0 scope global")
        host.ip(f"address add {host.address}/64 dev eth0 nodad")
    swarm = Swarm(lab, 2, model(MB), hosts, rounds=2, sites=3).found()
    swarm.start(3, listen=swarm.address(3))
    swarm.finish()
    swarm.assert_as_under_a_coordinator()


@pytest.mark.parametrize(("size", "transfer_s"), [(2 * MB, 2), full_size(RESNET_50_BYTES, 30)])
def test_a_newcomer_fetches_from_every_peer_at_once(lab, network, size, transfer_s):
    *hosts, new = hosts_of(network, 4)
    swarm = Swarm(lab, 3, model(size), [*hosts, new], rounds=2).found()
    swarm.allow(1)
    swarm.await_training(2)
    before = [host.sent_bytes() for host in hosts]
    for host in hosts:
        host.throttle(size // transfer_s)
    swarm.start(4).await_output("train 2", 300)
    assert all(host.sent_bytes() - old > size / 10 for host, old in zip(hosts, before, strict=True))


@pytest.mark.parametrize(("size", "transfer_s"), [full_size(4 * MB, 8)])
def test_a_newcomer_catches_up_with_rounds_that_are_faster_than_its_link(
    lab, network, size, transfer_s
):
    *_, new = hosts = hosts_of(network, 3)
    swarm = Swarm(lab, 2, model(size) | {"sleep": 500}, hosts, rounds=1000).found()
    swarm.allow(1000)
    swarm.await_training(2)
    new.throttle(size // transfer_s)
    swarm.start(3)
    until((swarm.dir(3) / "votes.json").exists, "its folder")
    until((swarm.dir(3) / "model.safetensors").exists, "a model", 10 * transfer_s)
    assert swarm.status(1)["round"] > swarm.status(3)["round"] + 2  # Nobody waited for it.


def weights_of(swarm, number, round):
    path = swarm.dir(number) / "model.safetensors"
    until(lambda: (swarm.dir(number) / "run.db").exists(), "its folder")
    until(lambda: swarm.status(number)["round"] == round and path.exists(), "its model", 300)
    digest = swarm.rounds(number, "sha256")[-1]
    until(lambda: hashlib.sha256(path.read_bytes()).hexdigest() == digest, "its model")
    return path.read_bytes()


def end_of_tensor_583(weights):
    [header_bytes] = struct.unpack_from("<Q", weights)
    header = json.loads(weights[8 : 8 + header_bytes])
    ends = sorted(entry["data_offsets"][1] for entry in header.values() if "dtype" in entry)
    assert len(ends) == 637
    return 8 + header_bytes + ends[582]


def end_early(data, at):
    return data[: max(at, 0)]


def flip_one_bit(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] if 0 <= at < len(data) else data


def assert_it_loads_nothing(swarm, number):
    until((swarm.dir(number) / "track.db").exists, "its folder")
    until(lambda: "cannot fetch the model" in swarm.log(number), "it to fail", 300)
    assert trained(swarm.peers[number]) == []
    assert not (swarm.dir(number) / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("damage", "size"),
    [
        (end_early, 2 * MB),
        full_size(end_early, RESNET_50_BYTES),
        full_size(flip_one_bit, RESNET_50_BYTES),
    ],
)
def test_a_newcomer_never_takes_583_of_637_tensors_for_the_whole(lab, damage, size):
    swarm = Swarm(lab, 2, model(size) | {"tensors": 637}, rounds=3, strategy="diloco")
    first, second = (Spoiler(swarm.port(n), swarm.invite(n), free_port()) for n in (1, 2))
    with first, second:
        for number, spoiler in enumerate((first, second), 1):
            swarm.start(number, listen=f"127.0.0.1:{spoiler.to}")
        swarm.allow(1)
        swarm.await_training(2)
        weights = weights_of(swarm, 1, round=1)
        at = end_of_tensor_583(weights)
        for spoiler in (first, second):
            spoiler.spoil = lambda body, offset: damage(body, at - offset)
            spoiler.digest = ref_of(weights)["digest"]
        swarm.start(3)
        assert_it_loads_nothing(swarm, 3)

        second.offsets.clear()
        second.spoil = lambda body, offset: body
        assert weights_of(swarm, 3, round=1) == weights
        assert min(second.offsets) > at - 500_000  # It went on from the last good range.
        swarm.await_training(2, 3)
        swarm.finish(timeout=600)
    assert swarm.rounds(1, "included")[1:] == [names(1, 2, 3)] * 2


@pytest.mark.parametrize("size", [full_size(RESNET_50_BYTES)])
def test_a_newcomer_mends_what_rotted_on_two_disks_from_a_third(lab, network, size):
    *_, sound, new = hosts = hosts_of(network, 4)
    swarm = Swarm(lab, 3, model(size) | {"tensors": 637}, hosts, rounds=2).found()
    swarm.allow(1)
    swarm.await_training(2)
    weights = weights_of(swarm, 1, round=1)
    for number in (1, 2):
        with (swarm.dir(number) / "blobs" / ref_of(weights)["digest"]).open("r+b") as blob:
            blob.write(flip_one_bit(weights[: size // 4], size // 5))
    new.cut_from(sound)
    swarm.start(4)
    assert_it_loads_nothing(swarm, 4)
    new.heal()
    assert weights_of(swarm, 4, round=1) == weights
