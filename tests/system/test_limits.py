"""docs/limits.md agrees with the code, and the real command refuses input past a limit cheaply."""

import gzip
import io
import json
import re
import resource
import struct
import subprocess
import zipfile
import zlib

import numpy as np
import pytest
from harness import PUPPET, ROOT, ROUNDEL

KIB, MIB, GIB = 2**10, 2**20, 2**30
UNITS = {  # By the last word of a limit's name. Any other is a plain count.
    "BYTES": {"bytes": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB, "TiB": 2**40, "MB": 10**6},
    "MS": {"ms": 1, "s": 1000, "days": 86_400_000},
    "S": {"s": 1, "": 1},
}


def documented():
    """The name and the value of each row of the manual."""
    text = (ROOT / "docs/limits.md").read_text()
    rows = []
    for value, name in re.findall(r"\| ([^|]*) \| `LIMIT_(\w+)` \|$", text, re.M):
        number, _, unit = value.replace(",", "").partition(" ")
        units = UNITS.get(name.split("_")[-1], {"": 1})
        base, _, power = number.partition("^")
        rows.append((name, int(base) ** int(power or 1) * units[unit]))
    return rows


LIMIT = dict(documented())


def test_the_manual_lists_every_limit_with_its_value(tmp_path):
    header = ROOT / "src/base/limits.h"
    names = re.findall(r"^#define LIMIT_(\w+)", header.read_text(), re.M)
    prints = "".join(f'printf("%.0f\\n", (double)LIMIT_{name});' for name in names)
    source = f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {prints} }}'
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "print"], input=source.encode(), check=True)
    values = map(int, subprocess.check_output(tmp_path / "print").split())
    assert documented() == list(zip(names, values, strict=True))


def test_every_limit_is_used_and_none_is_defined_elsewhere():
    sources = [path for path in (ROOT / "src").rglob("*.[ch]") if path.name != "limits.h"]
    text = "".join(path.read_text() for path in sources)
    assert set(re.findall(r"\bLIMIT_(\w+)", text)) == set(LIMIT)


def capped(lab, *words, status=2, memory=128 * MIB):
    """Runs the command with little memory and 10 s of processor time, which load cannot eat."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    done = subprocess.run(
        [str(word) for word in (ROUNDEL, *words)],
        cwd=lab.folder,
        env=lab.env | {"MALLOC_ARENA_MAX": "1"},  # Each arena reserves 64 MiB of addresses.
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=cap,
    )
    assert done.returncode == status, f"exit {done.returncode}:\n{done.stderr[-2000:]}"
    return done.stderr


def write(lab, name, content, size=None):
    """With `size`, the rest of the file is a hole, which takes up no disk."""
    with (lab.folder / name).open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.truncate(size)
    return name


def check_job(lab, text, **options):
    return capped(lab, "check", write(lab, "job.yaml", "name: a\nrounds: 1\n" + text), **options)


def check_data(lab, content, size=None, **options):
    write(lab, "data", content, size)
    return check_job(lab, "model: {layers: [flatten, dense: 2]}\ndata: {path: data}", **options)


def check_model(lab, content, size=None, **options):
    write(lab, "model", content, size)
    return check_job(lab, "model: model", **options)


def safetensors(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(4)


def tensor(name="w", rank=1, **more):
    return {name: {"dtype": "F32", "shape": [1] * rank, "data_offsets": [0, 4]} | more}


def npy_header(shape, length=118):
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}"
    return b"\x93NUMPY\1\0" + struct.pack("<H", length) + text.ljust(length).encode()


def npz(x):
    file, labels = io.BytesIO(), io.BytesIO()
    np.save(labels, [0])
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", x)
        archive.writestr("y.npy", labels.getvalue())
    return file.getvalue()


def table(names, cells):
    return ",".join([*names, "label"]) + "\n" + ",".join([*cells, "0"]) + "\n"


def numbered(prefix, count):
    return [f"{prefix}{i}" for i in range(count)]


# Each makes an input of which something has the size n, and gives words of the refusal.
EDGES = {
    "JOB_BYTES": (check_job, lambda n: "#" * (n - 18), "larger than the limit of 262.1 kB"),
    "JOB_VALUES": (check_job, lambda n: f"config: {{a: [{'1,' * (n - 9)}]}}", "100000 values"),
    "JOB_DEPTH": (
        check_job,
        lambda n: f"config: {{a: {'[' * (n - 1) + ']' * (n - 1)}}}",
        "32 deep",
    ),
    "SITES": (check_job, lambda n: f"sites: {n}", "to 10000000"),
    "ROUNDS": (check_job, lambda n: f"keep: {n}", "to 1000000000"),
    "DURATION_MS": (check_job, lambda n: f"give_up: {n}ms", "366"),
    "LAYERS": (check_job, lambda n: f"model: {{layers: [{'dense: 2,' * n}]}}", "256"),
    "TENSOR_RANK": (check_model, lambda n: safetensors(tensor(rank=n)), "at most 32 sizes"),
    "TENSOR_NAME_BYTES": (check_model, lambda n: safetensors(tensor("w" * n)), "1024 bytes"),
    "HEADER_ENTRY_BYTES": (
        check_model,
        lambda n: safetensors(tensor(x="x" * (n - len(json.dumps(tensor(x="")["w"]))))),
        "longer than the limit of 16.4 kB",
    ),
    "COLUMNS": (check_data, lambda n: table(numbered("c", n), "1" * n), "100000 input columns"),
    "ROW_CELLS": (
        check_data,
        lambda n: f"a{',' * (n - 1)}label\n1{',' * (n - 1)}0",
        "200000 cells",
    ),
    "TITLE_ROWS": (check_data, lambda n: "Title\n" * (n - 1) + table("a", "1"), "first 100 rows"),
    "CELL_BYTES": (check_data, lambda n: table(["", "a"], ["x" * n, "1"]), "limit of 1.0 MB"),
    "COLUMN_NAME_BYTES": (check_data, lambda n: table(["a" * n], "1"), "limit of 1024 bytes"),
    "NUMBER_BYTES": (check_data, lambda n: table("a", ["0" * n]), "limit of 400 bytes"),
    "ARRAY_RANK": (check_data, lambda n: npz(npy_header((1,) * n) + b"\0"), "1 to 4"),
    "NPY_HEADER_BYTES": (
        check_data,
        lambda n: npz(npy_header((1,), n - 10) + b"\0"),
        "longer than the limit of 16.4 kB",
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_input_at_a_limit_is_taken_and_one_more_is_refused(lab, name):
    check, make, refusal = EDGES[name]
    check(lab, make(LIMIT[name]), status=0)
    assert refusal in check(lab, make(LIMIT[name] + 1))


def doubling(first, then):
    lines = [f" a{i + 1}: &a{i + 1} {then.replace('*', f'*a{i}')}" for i in range(28)]
    return "\n".join(["config:", f" a0: &a0 {first}", *lines])


FAR_PAST = {
    "aliases": (check_job, doubling("x", "[*, *, *, *]"), "aliases written out"),
    "aliases of text": (check_job, doubling("x" * 10**5, "[*, *]"), "aliases written out"),
    "merges": (check_job, doubling("{x: 1}", "{<<: [*, *, *]}"), "aliases written out"),
    "brackets": (check_job, "config: " + "[" * 250_000, "32 deep"),
    "braces": (check_job, "config: " + "{a: " * 60_000, "32 deep"),
    "dashes": (check_job, "config:\n" + "- " * 120_000, "32 deep"),
    "nested header": (
        check_model,
        struct.pack("<Q", MIB) + b'{"w":{"a":'.ljust(MIB, b"["),
        "depth",
    ),
    "huge tensor": (check_model, safetensors(tensor(shape=[2**31, 2**31])), "1.1 TB"),
    "huge idx": (check_data, b"\0\0\x08\3" + b"\xff" * 12, "limit of 17.2 GB"),
    "huge npy": (check_data, npz(npy_header((2**20, 2**20))), "limit of 17.2 GB"),
    "absent npy": (check_data, npz(npy_header((2**17, 2**17))), "cut short"),
    "open quotes": (check_data, "a,label\n" + '"1,' * 150_000, "opens a quote"),
}


@pytest.mark.parametrize("name", FAR_PAST)
def test_input_far_past_a_limit_is_refused(lab, name):
    check, content, refusal = FAR_PAST[name]
    assert refusal in check(lab, content)


def test_comments_above_the_header_do_not_count_as_titles(lab):
    comments = "# COLUMN a: The first, in metres\n#\n" * 10 * LIMIT["TITLE_ROWS"]
    check_data(lab, comments + table("a", "1"), status=0)


def test_a_network_that_would_not_fit_is_refused_before_it_is_made(lab):
    write(lab, "data", table("a", "1"))
    job = "model: {layers: [dense: 1000000, dense: 1000000, dense: 2]}\ndata: {path: data}"
    assert "1000000000 parameters" in check_job(lab, job)


def test_huge_files_are_refused_unread(lab):
    rows = "a,label\n" + "1,0\n" * 10_000
    assert "limit of 17.2 GB" in check_data(lab, rows, LIMIT["DATA_BYTES"] + 1)
    assert "is a Parquet file" in check_data(lab, b"PAR1\x15", 10 * GIB)
    assert "limit of 1.1 TB" in check_model(lab, safetensors(tensor()), 2 * LIMIT["MODEL_BYTES"])
    size = LIMIT["HEADER_BYTES"] + 1
    assert "limit of 100000000" in check_model(lab, struct.pack("<Q", size) + b"{", size + 8)


def test_endless_and_nested_jobs_and_invites_are_refused(lab):
    assert "limit of 262.1 kB" in capped(lab, "check", "/dev/zero")
    assert "limit of 4.2 MB" in capped(lab, "site", "/dev/zero", "--data", "data")
    nested = write(lab, "nested", '{"roundel":' + "[" * 4_000_000)
    assert "invite" in capped(lab, "site", nested, "--data", "data")


def gzip_bomb(start, unit):
    """Unpacks to 17 GiB. Streams may follow one another, so only one MiB needs packing."""
    return gzip.compress(start) + gzip.compress(unit * (MIB // len(unit))) * 17 * KIB


def zip_bomb(start, declared):
    """An npz whose x.npy unpacks to 3 GiB of zeros after `start`."""
    packer = zlib.compressobj(wbits=-15)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    archive = bytearray(npz(head + block * 3 * KIB + packer.flush()))
    for method_at in (8, archive.index(b"PK\1\2") + 10):  # In its own header and in the index.
        struct.pack_into("<H", archive, method_at, zipfile.ZIP_DEFLATED)
        struct.pack_into("<I", archive, method_at + 14, declared)
    return bytes(archive)


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        (b"a,b,c,d,e,label\n", b"17.99,10.38,122.8,1001,0.1184,1\n"),
        (b"\0\0\x08\2" + struct.pack(">II", 2**17, 2**17), b"\0"),
        (npy_header((2**17, 2**17)), b"\0"),
    ],
    ids=["csv", "idx", "npy"],
)
def test_a_gzip_that_inflates_without_end_is_refused(lab, start, unit):
    said = check_data(lab, gzip_bomb(start, unit), memory=768 * MIB)
    assert "limit of 200 times its size" in said and "gunzip" in said


def test_packed_arrays_are_not_unpacked_past_their_header(lab):
    assert "too long" in check_data(lab, gzip_bomb(b"\0\0\x08\1\0\0\0\1", b"\0"))
    write(lab, "data", gzip_bomb(npy_header((1,)), b"\0"))
    assert "too long" in check_job(lab, "data: {path: data, partition: iid}")
    assert "too long" in check_data(lab, zip_bomb(npy_header((MIB,)), 128 + MIB))


def test_a_zip_that_inflates_without_end_is_refused(lab):
    said = check_data(lab, zip_bomb(npy_header((3, GIB)), 128 + 3 * GIB))
    assert "limit of 200 times its size" in said and "numpy.savez" in said


def test_small_data_may_pack_at_any_ratio(lab):
    np.savez_compressed(lab.folder / "x.npz", x=np.zeros((4096, 64, 64), "u1"), y=[0] * 4096)
    content = (lab.folder / "x.npz").read_bytes()
    assert 4096 * 64 * 64 > 2 * LIMIT["UNPACK_RATIO"] * len(content)
    check_data(lab, content, status=0)


def test_a_flood_of_output_is_dropped_and_counted(lab):
    lines = 200_000
    lab.job(rounds=1)
    site = f"yes flood | head -n {lines}; exec {PUPPET} quiet=1"
    capped(
        lab, "run", "job.yaml", "--dir", "run", "--", "sh", "-c", site, status=0, memory=GIB // 2
    )
    log = lab.roundel("logs", "run").stdout
    kept = len(re.findall(r"flood$", log, re.M))
    dropped = sum(map(int, re.findall(r"(\d+) log lines were dropped", log)))
    assert kept >= LIMIT["LOG_BURST_LINES"] and dropped > 0
    assert kept + dropped + len(re.findall(r" final \S+ \w{32}", log)) >= lines + 1
