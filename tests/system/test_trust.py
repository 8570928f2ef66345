"""Who may read and write a run. docs/security.md lists what these tests stand for."""

import http.client
import json
import re
import socket

import pytest
from by_hand import (
    NOT_FOUND,
    OK,
    REFUSED,
    SUPERSEDED,
    TIMEOUT,
    Caller,
    ask,
    deliver,
    open_round,
    ref_of,
    result_of,
    serve,
    update_of,
)
from harness import until
from middleboxes import Forwarder, certify
from outcomes import assert_undisturbed, model, trained

NO_SESSION = (401, b"join first\n")
NOT_INVITED = (403, b"not invited\n")


def test_without_an_invite_nothing_is_read_or_written(lab):
    server, site, b = open_round(lab, "b", name="secret-study", config={"dose": "secret"})
    weights, update = b.order["model"]["weights"], update_of(3)
    assert ref_of(b.get(weights)[1]) == weights
    assert b.hears(result=result_of(ref_of(update)))["wanted"] == 1

    # Even with the digests, and with the number of a live session.
    stranger = Caller(lab.port, lab.folder / "b.invite")
    for stranger.session in (bytes(16), b.session):
        stranger.counter = 1000
        assert stranger.get(weights) == NO_SESSION
        assert stranger.get(ref_of(b"no such blob")) == NO_SESSION
        assert stranger.put(update) == NO_SESSION
        assert stranger.report(farewell="gone") == NO_SESSION
    files = [f"/{path.relative_to(lab.dir)}" for path in lab.dir.rglob("*")]
    assert "/key.pem" in files
    for path in ("/", "/metrics", "/status", *files, *(f"/v1/blob/../..{f}" for f in files)):
        assert ask(lab.port, "GET", path)[::2] == (404, b"not found\n")
    for method in ("PUT", "POST", "DELETE"):
        assert ask(lab.port, method, "/model.safetensors")[::2] == (404, b"not found\n")
    assert ask(lab.port, "GET", "/healthz")[::2] == (200, b"ok")

    assert b.hears(result=result_of(ref_of(update)))["wanted"] == 1
    deliver(b, update)
    (lab.folder / "go").touch()
    lab.await_round(1)
    assert lab.status()["rounds"][0]["included"] == ["a", "b"]
    assert (lab.dir / "model.safetensors").read_bytes().endswith(update_of(2)[-16:])


def test_the_wire_shows_nothing_of_the_run(lab):
    lab.job(name="secret-study", rounds=1, config={"dose": "secret"})
    with Forwarder(lab.port) as wire:
        lab.invite("secret-clinic", "--address", f"https://127.0.0.1:{wire.port}")
        server = serve(lab)
        assert '"secret"' in lab.puppet("secret-clinic", elements=10000, set=3).finish()
        server.finish()
    heard = b"".join(up + down for up, down in wire.heard)
    assert len(heard) > 4 * 40000
    assert b"secret" not in heard and update_of(3)[-16:] not in heard


@pytest.mark.parametrize("fate", ["revoked", "replaced"])
def test_a_cancelled_invite_loses_its_session_and_stays_cancelled(lab, fate):
    server, site, b = open_round(lab, "b")
    # This one has joined but never said a word.
    mute = Caller(lab.port, lab.invite("mute"))
    assert mute.join()[0] == OK
    weights, update = b.order["model"]["weights"], update_of(3)
    assert b.hears(result=result_of(ref_of(update)))["wanted"] == 1

    for name, caller in (("b", b), ("mute", mute)):
        assert caller.get(weights)[0] == OK
        lab.roundel("revoke", "run", name) if fate == "revoked" else lab.invite(name)
        until(lambda caller=caller: caller.get(weights) == NO_SESSION, "the session to end")
    assert b.put(update) == b.report() == NO_SESSION

    for _ in ("before a restart", "after it"):
        status, decision = b.join()
        assert (status, json.loads(decision).keys()) == (
            REFUSED,
            {"nonce", "status", "reason", "signature"},
        )
        assert fate in json.loads(decision)["reason"]
        server.kill()
        server = serve(lab)


def test_a_superseded_process_can_neither_finish_its_upload_nor_read(lab):
    server, site, old = open_round(lab, "b")
    weights, update = old.order["model"]["weights"], update_of(100)
    assert old.hears(result=result_of(ref_of(update)))["wanted"] == 1

    newer = lab.puppet("b", gate="go", set=3)
    newer.await_output("train 1")
    assert old.put(update) == old.get(weights) == old.report() == NO_SESSION
    assert old.join(again=True)[0] == SUPERSEDED
    (lab.folder / "go").touch()
    lab.await_round(1)
    assert (lab.dir / "model.safetensors").read_bytes().endswith(update_of(2)[-16:])


def test_an_edited_invite_is_refused_at_both_ends(lab):
    lab.job(rounds=1)
    lab.invite("boss")
    path = lab.invite("a", "--tag", "guest")
    good = path.read_text()
    server = serve(lab)
    edits = [('"a"', '"boss"'), ('"guest"', '"staff"'), (f":{lab.port}", f":{lab.port}/x")]
    for old, new in edits:
        assert old in good
        path.write_text(good.replace(old, new, 1))
        assert "a.invite" in lab.puppet("a").finish(status=2)
    assert not (lab.folder / "runs").exists()

    # Whoever edits it can also leave out the site's own check.
    for old, new in edits[:2]:
        path.write_text(good.replace(old, new))
        assert Caller(lab.port, path).join() == NOT_INVITED
    assert "joined" not in server.output
    path.write_text(good)
    lab.puppet("a").finish()


def test_an_invite_to_another_run_of_the_same_job_is_refused(lab):
    lab.job(rounds=1)
    lab.invite("a")
    foreign = lab.folder / "foreign.invite"
    foreign.write_text(lab.roundel("invite", "job.yaml", "a", "--dir", "other").stdout)
    server = serve(lab)

    assert "is not the run that this invite is for" in lab.puppet("foreign").finish(status=2)
    assert Caller(lab.port, foreign).join() == NOT_INVITED
    server.await_output("refused a caller whose invite is not for this run")
    assert "joined" not in server.output


def test_a_site_can_neither_read_nor_write_as_another(lab):
    server, site, b, c = open_round(lab, "b", "c")
    update = update_of(3)
    assert b.hears(result=result_of(ref_of(update)))["wanted"] == 1
    assert c.put(update)[0] == NOT_FOUND
    deliver(b, update)
    until(lambda: lab.status()["waiting_for"] == ["a", "c"], "b's update")
    assert c.get(ref_of(update)) == c.get(ref_of(b"no such blob"))
    assert c.get(ref_of(update))[0] == NOT_FOUND

    # To name a blob that the coordinator holds is not to have sent it, nor a way to read it.
    assert c.hears(result=result_of(ref_of(update)))["wanted"] == 1
    assert c.get(ref_of(update))[0] == NOT_FOUND

    impostor = Caller(lab.port, lab.folder / "c.invite")
    impostor.credential = b.credential
    assert impostor.join() == NOT_INVITED
    impostor.session, impostor.key, impostor.counter = b.session, c.key, 1000
    assert impostor.report(farewell="gone") == NO_SESSION
    c.hears(name="b", site="b", farewell="gone", reason="goodbye")
    b.hears()

    (lab.folder / "go").touch()
    lab.await_round(1)
    (round,) = lab.status()["rounds"]
    assert (round["included"], round["excluded"]) == (["a", "b"], {"c": "goodbye"})


def requests_in(stream):
    while (end := stream.find(b"\r\n\r\n")) >= 0:
        length = re.search(rb"Content-Length: (\d+)", stream[:end])
        end += 4 + (int(length[1]) if length else 0)
        if end <= len(stream):
            yield stream[:end]
        stream = stream[end:]


def replay(port, request):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(request)
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        return answer.status, answer.read()


def test_nothing_that_a_site_has_sent_counts_twice(lab):
    lab.job(rounds=2, sites=1)
    certificates = certify(lab.folder / "certificates")
    plain = ("--plain", "--listen", f"127.0.0.1:{lab.port}")
    with Forwarder(lab.port, certificates=certificates) as tap:
        address = f"https://127.0.0.1:{tap.port}"
        lab.invite("site-1", "--address", address, "--ca", certificates / "ca.pem")
        server = serve(lab, *plain)
        site = lab.puppet("site-1", gate="go", gated=2, **model(1000))
        site.await_output("train 2")
        requests = [request for up, _ in tap.heard for request in requests_in(bytes(up))]
        joins = [request for request in requests if request.startswith(b"POST /v1/join")]
        proven = [request for request in requests if b"Roundel-Proof" in request]
        assert joins and {request.split()[0] for request in proven} == {b"GET", b"PUT", b"POST"}

        for expected in ((409, b"seen before\n"), NO_SESSION):
            assert {replay(lab.port, request) for request in proven} == {expected}
            for request in joins:
                assert json.loads(replay(lab.port, request)[1])["status"] == TIMEOUT
            if expected != NO_SESSION:
                server.kill()
                server = serve(lab, *plain)
        (lab.folder / "go").touch()
        assert_undisturbed(lab, server, [site], model(1000))


@pytest.mark.parametrize("ends_tls", [False, True], ids=["pinned", "behind a good certificate"])
def test_a_false_coordinator_gets_no_update_and_gives_no_model(lab, ends_tls):
    lab.job(rounds=2, sites=2)
    certificates = certify(lab.folder / "certificates") if ends_tls else None
    options = ("--plain", "--listen", f"127.0.0.1:{lab.port}") if ends_tls else ()
    with Forwarder(lab.port, certificates=certificates) as tap:
        for name in ("site-1", "site-2", "newcomer"):
            trust = ("--ca", certificates / "ca.pem") if ends_tls else ()
            lab.invite(name, "--address", f"https://127.0.0.1:{tap.port}", *trust)
            lab.roundel("invite", "job.yaml", name, "--dir", "false")
        server = serve(lab, *options)
        sites = [lab.puppet(f"site-{n}", gate="go", gated=2, **model(100_000)) for n in (1, 2)]
        until(lambda: all(trained(site) == [1, 2] for site in sites), "round 2")

        server.kill()
        tap.heard.clear()
        false = serve(lab, *options, dir="false")
        (lab.folder / "go").touch()
        assert "is not the run that this invite is for" in lab.puppet("newcomer").finish(status=2)

        def tries():
            return sum(up.count(b"/v1/join") if ends_tls else 1 for up, _ in tap.heard)

        until(lambda: tries() > 6, "the sites to try")
        false.kill()
        assert "joined" not in false.output
        assert all(len(up) < 50_000 and b"PUT /" not in up for up, _ in tap.heard)
        assert_undisturbed(lab, serve(lab, *options), sites, model(100_000))
