"""Federations through an ingress, a forward proxy, and a forwarder that forgets connections."""

import base64
import time

import pytest
from harness import until
from middleboxes import Forwarder, Nginx, Tinyproxy, certify
from outcomes import MB, RESNET_50_BYTES, assert_undisturbed, full_size, model, trained

NAMES = ("site-1", "site-2")
PASSWORD = "open-sesame-4711"


def invite_all(lab, address, *options):
    for name in NAMES:
        lab.invite(name, "--address", address, *options)


def serve_plain(lab):
    server = lab.serve("--plain", "--listen", f"127.0.0.1:{lab.port}")
    server.await_output("listening")
    return server


def start_sites_that_pause(lab, size, second_env=None):
    """Returns in round 2, which the second site holds open until there is a file `go`."""
    sites = [
        lab.puppet("site-1", **model(size)),
        lab.puppet("site-2", env=second_env, **model(size), gate="go", gated=2),
    ]
    until(lambda: all(trained(site) == [1, 2] for site in sites), "round 2")
    until(lambda: lab.status()["waiting_for"] == ["site-2"], "the first update")
    return sites


@pytest.mark.parametrize("size", [6 * MB, full_size(RESNET_50_BYTES)])
def test_through_nginx_that_passes_tls(lab, size):
    lab.job(rounds=2, sites=2)
    nginx = Nginx(lab, "nginx-pass-tls.conf")
    invite_all(lab, f"https://127.0.0.1:{nginx.port}")
    server = lab.serve()
    sites = start_sites_that_pause(lab, size)

    nginx.process.kill()
    sites[0].await_output("waiting for the coordinator")
    nginx.start()
    (lab.folder / "go").touch()
    assert_undisturbed(lab, server, sites, model(size))


@pytest.mark.parametrize("size", [6 * MB, full_size(RESNET_50_BYTES)])
def test_through_nginx_that_ends_tls_and_limits_bodies(lab, size):
    lab.job(rounds=2, sites=2)
    certificates = certify(lab.folder / "certificates")
    nginx = Nginx(lab, "nginx-end-tls.conf", certificates)
    address = f"https://127.0.0.1:{nginx.port}/roundel"
    lab.invite("site-1", "--address", address, "--ca", certificates / "ca.pem")
    lab.invite("site-2", "--address", address, "--ca", "system")
    server = serve_plain(lab)
    sites = start_sites_that_pause(lab, size, {"SSL_CERT_FILE": certificates / "ca.pem"})

    server.kill()
    sites[0].await_output("answered HTTP 502")
    server = serve_plain(lab)
    (lab.folder / "go").touch()
    assert_undisturbed(lab, server, sites, model(size))
    # The limit was met, and learnt for good: no range here needs more than four halvings.
    assert 1 <= nginx.answers().count(("PUT", 413)) <= 4 * len(sites)
    assert "temporary file" not in nginx.process.output


def test_an_invite_that_does_not_suit_the_ingress_says_what_to_change(lab):
    lab.job(rounds=1)
    certificates = certify(lab.folder / "certificates")
    nginx = Nginx(lab, "nginx-end-tls.conf", certificates)
    address = f"https://127.0.0.1:{nginx.port}/roundel"
    lab.invite("pinned", "--address", address)
    lab.invite("other-ca", "--address", address, "--ca", certify(lab.folder / "other") / "ca.pem")
    lab.invite("no-prefix", "--address", address + "/x", "--ca", certificates / "ca.pem")
    server = serve_plain(lab)

    assert "made with --ca" in lab.puppet("pinned").finish(status=2)
    assert "cannot trust" in lab.puppet("other-ca").finish(status=2)
    assert nginx.answers() == []
    lab.puppet("no-prefix").await_output("path prefix")
    assert "joined" not in server.output


def assert_password_is_nowhere(lab, proxy, password):
    login = base64.b64encode(f"clinic:{password}".encode())
    others = {proxy.process.log, lab.folder / "tinyproxy.conf"}
    for path in lab.folder.rglob("*"):
        if path.is_file() and path not in others:
            content = path.read_bytes()
            assert password.encode() not in content and login not in content, path


@pytest.mark.parametrize("size", [MB, full_size(RESNET_50_BYTES)])
def test_through_a_forward_proxy_with_a_password(lab, size):
    lab.job(rounds=2, sites=2)
    proxy = Tinyproxy(lab, "clinic", PASSWORD)
    server = lab.serve()
    env = {"https_proxy": f"http://clinic:{PASSWORD}@127.0.0.1:{proxy.port}"}
    sites = [lab.puppet(name, env=env, **model(size)) for name in NAMES]

    assert_undisturbed(lab, server, sites, model(size))
    assert proxy.process.output.count(f"CONNECT 127.0.0.1:{lab.port}") >= 2 * len(sites)
    assert_password_is_nowhere(lab, proxy, PASSWORD)


@pytest.mark.parametrize("login", ["clinic:not-the-password@", ""])
def test_a_proxy_that_refuses_the_login_is_named(lab, login):
    lab.job(rounds=1)
    proxy = Tinyproxy(lab, "clinic", PASSWORD)
    server = lab.serve()
    server.await_output("listening")
    env = {"https_proxy": f"http://{login}127.0.0.1:{proxy.port}"}
    site = lab.puppet("a", env=env)

    site.await_output("the proxy")
    assert "the proxy refused the login" in site.output
    assert "check the user and password in https_proxy" in site.output
    assert "joined" not in server.output
    lab.puppet("a", env=env | {"no_proxy": "127.0.0.1"}).finish()
    server.finish()
    assert_password_is_nowhere(lab, proxy, "not-the-password")


# The short case is the harder one: the site still takes the dead connection for a good one.
@pytest.mark.parametrize(("idle_s", "train_s"), [(3, 0), full_size(10, 90)])
@pytest.mark.parametrize("silently", [False, True], ids=["reset", "silently"])
def test_a_forwarder_that_drops_idle_connections_costs_no_training(lab, silently, idle_s, train_s):
    lab.job(rounds=1, sites=1)
    with Forwarder(lab.port, idle_s, silently) as forwarder:
        lab.invite("site-1", "--address", f"https://127.0.0.1:{forwarder.port}")
        server = lab.serve()
        site = lab.puppet("site-1", **model(MB), gate="go")
        site.await_output("train 1")
        time.sleep(train_s)
        until(lambda: forwarder.dropped, "a dropped connection")
        (lab.folder / "go").touch()
        assert_undisturbed(lab, server, [site], model(MB))
    assert "taken for dead" not in server.output
