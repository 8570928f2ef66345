"""What has been released stays, and nothing becomes public unnoticed."""

import re

import pytest
import surface


@pytest.mark.parametrize("kind", surface.KINDS)
def test_the_public_surface_is_as_listed(kind):
    found, listed = set(surface.KINDS[kind]()), surface.listed(kind)
    assert sorted(listed - found) == [], "users rely on these; keep them working"
    assert sorted(found - listed) == [], "new for good? List it: python tests/system/surface.py"


def test_the_library_exports_what_the_header_declares():
    lines = surface.listed("c")
    declared = {m[1] for line in lines if (m := re.search(r"^(?!typedef).*?(\w+)\(", line))}
    assert declared == {line.split()[1] for line in lines if line.startswith("exported ")}


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("    ROUNDEL_F32,\n", "    ROUNDEL_F128,\n    ROUNDEL_F32,\n", True),
        ("message[1024]", "message[2048]", True),
        ("uint32_t channels", "uint64_t channels", True),
        ("void *bytes, size_t size);", "void *bytes);", True),
        ("uint32_t channels", "uint32_t depth", False),
        ("    ROUNDEL_BOOL,\n", "    ROUNDEL_BOOL,\n    ROUNDEL_F128,\n", False),
    ],
)
def test_a_planted_change_of_the_header_is_judged(old, new, breaks):
    header = (surface.ROOT / "include/roundel.h").read_text()
    assert old in header
    changed = set(surface.c_declarations(header.replace(old, new)))
    assert bool(set(surface.c_declarations(header)) - changed) == breaks
