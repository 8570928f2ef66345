"""Who may take part in a swarm, and what the others learn. See docs/security.md."""

import json
import ssl

import pytest
from by_hand import Caller, ask
from harness import until
from impostors import Impostor, knock_for
from outcomes import full_size, trained
from swarms import Swarm, names

NOT_INVITED = (403, b"not invited\n")


def test_a_stranger_learns_nothing_from_a_peer(lab):
    swarm = Swarm(lab, 2, {}, rounds=1, config={"dose": "secret"}).found()
    swarm.await_training(1)
    port, invite = swarm.port(1), swarm.invite(1)
    run, key = invite["run"], invite["credential"]["key"]

    assert ask(port, "GET", "/v1/key")[2].decode() == key
    certificate = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", port)))
    assert bytes.fromhex(key) in certificate
    assert bytes.fromhex(run) not in certificate and b"site-" not in certificate
    for_another = knock_for(run, swarm.invite(2)["credential"]["key"])
    for knock in (b"", knock_for(key, key), for_another):
        assert ask(port, "POST", "/v1/knock", knock)[::2] == NOT_INVITED
    for path in swarm.dir(1).rglob("*"):
        name = path.relative_to(swarm.dir(1))
        assert ask(port, "GET", f"/{name}")[::2] == (404, b"not found\n")
        assert ask(port, "GET", f"/v1/blob/{path.stem}")[0] in (401, 404)
    assert json.loads(ask(port, "POST", "/v1/knock", knock_for(run, key))[2])["name"] == "site-1"
    # A good application that is not addressed to this peer, as another could pass it on.
    assert Caller(port, lab.folder / "site-2.invite").join() == NOT_INVITED
    swarm.finish()


def test_a_false_peer_learns_nothing_and_stops_nobody(lab):
    swarm = Swarm(lab, 3, {}, rounds=1)
    genuine = swarm.invite(3)
    foreign = json.loads(lab.roundel("invite", "job.yaml", "site-3", "--dir", "other").stdout)
    with Impostor(swarm.port(3), holds=foreign, shows=genuine) as impostor:
        swarm.start(1)
        impostor.await_knocks(1)
        swarm.start(2)
        until(lambda: "is no peer of" in swarm.says(1), "the reason")
    impostor.assert_it_heard_only_knocks(genuine["run"])
    swarm.start(3)
    swarm.finish()


def test_a_revoked_peer_is_shut_out_by_all_and_learns_nothing_more(lab):
    swarm = Swarm(lab, 3, {}, rounds=2).found()
    swarm.allow(1)
    swarm.await_training(2)
    lab.roundel("revoke", swarm.dir(1), "site-3")
    until(lambda: "revoked" in swarm.log(2), "the news to spread")
    swarm.allow(2)
    assert "has been revoked" in swarm.peers[3].finish(status=2)
    swarm.finish(1, 2)
    assert swarm.rounds(2, "included") == [names(1, 2, 3), names(1, 2)]

    # The second peer has only been told, and remembers that without the first.
    invite = swarm.invite(3)
    with Impostor(swarm.port(3), invite, invite) as impostor:
        swarm.start(2)
        impostor.await_knocks(1)
    impostor.assert_it_heard_only_knocks(invite["run"])


@pytest.mark.parametrize("successor", ["with a new invite", full_size("with the same invite")])
def test_a_successor_replaces_a_peer_that_still_runs(lab, successor):
    swarm = Swarm(lab, 3, {}, rounds=3).found()
    swarm.allow(1)
    swarm.await_training(2)
    old = swarm.peers[3]
    if successor == "with a new invite":
        lab.invite("site-3")
    new = swarm.start(3, dir="elsewhere", listen=swarm.address(4), advertise=swarm.address(4))
    new.await_output("train 2")
    swarm.allow(3)
    assert "replaced" in old.finish(status=2)
    new.finish()
    swarm.finish(1, 2)
    assert trained(old) == [1, 2]
    assert swarm.rounds(1, "included") == [names(1, 2, 3)] * 3
