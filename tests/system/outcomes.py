"""What a run must have come to, whatever the network did to it."""

import re

import pytest
from harness import FULL_SIZE, finals

MB = 1_000_000
RESNET_50_BYTES = 102 * MB


def trained(site):
    """The rounds that a puppet has begun to train, in order."""
    return [int(number) for number in re.findall(r"^train (\d+) ", site.output, re.MULTILINE)]


def full_size(*values):
    skip = pytest.mark.skipif(not FULL_SIZE, reason="takes minutes; set ROUNDEL_FULL_SIZE=1")
    return pytest.param(*values, marks=[skip, pytest.mark.timeout(1200)])


def assert_all_end_alike(server, sites, timeout=120):
    server.finish(timeout=timeout)
    endings = [finals(site.finish(timeout=timeout)) for site in sites]
    assert len(endings[0]) == 1
    assert endings == [endings[0]] * len(sites)


def assert_undisturbed(lab, server, sites, settings, timeout=120):
    """Each of the puppets site-1, site-2... trained each round once and was included in it, and
    every round has the bytes that `roundel run` gives with the same settings."""
    assert_all_end_alike(server, sites, timeout)
    lab.run(*(f"{key}={value}" for key, value in settings.items()), dir="undisturbed")
    rounds, expected = lab.status()["rounds"], lab.status("undisturbed")["rounds"]
    names = [f"site-{number + 1}" for number in range(len(sites))]
    assert [(r["included"], r["excluded"]) for r in rounds] == [(names, {})] * len(expected)
    assert [r["sha256"] for r in rounds] == [r["sha256"] for r in expected]
    for site in sites:
        assert trained(site) == [r["number"] for r in expected]


def model(size_bytes):
    """Settings for puppets whose updates differ from site to site and from round to round."""
    return {"elements": size_bytes // 4, "add": 1, "noise": 1}
