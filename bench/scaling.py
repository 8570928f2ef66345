"""Cost grows no faster than the input: the real command's processor time at two sizes."""

import contextlib
import gzip
import json
import resource
import struct

import numpy as np
from measure import PUPPET, Verdicts, scratch_lab

TURNS = 3
SECONDS = 4
# Ten for the size, and half as much again for sorting, and for data that outgrows the caches.
MOST_TIMES = 15
CHECK = ["check", "job.yaml"]
RNG = np.random.default_rng(1)


def check_data(lab, path, outputs=10, **data):
    lab.job(rounds=1, model={"layers": ["flatten", {"dense": outputs}]}, data={"path": path} | data)
    return CHECK


def table(rows, columns):
    header = "".join(f"column {index}," for index in RNG.permutation(columns)) + "label\n"
    some = [",".join(f"{x:.4f}" for x in RNG.normal(size=columns)) for _ in range(min(rows, 997))]
    return (header + "".join(f"{some[row % 997]},{row % 10}\n" for row in range(rows))).encode()


def csv_rows(lab, count):
    (lab.folder / "data").write_bytes(table(count, 30))
    return check_data(lab, "data")


def csv_columns(lab, count):
    (lab.folder / "data").write_bytes(table(20, count))
    return check_data(lab, "data")


def gzipped_csv(lab, count):
    (lab.folder / "data").write_bytes(gzip.compress(table(count, 30), 1))
    return check_data(lab, "data")


def csv_classes(lab, count):
    classes = [f"c{index}" for index in RNG.permutation(count)]
    rows = "".join(f"{row % 7},{name}\n" for row, name in enumerate(classes * 20))
    (lab.folder / "data").write_text("a,label\n" + rows)
    return check_data(lab, "data", count, classes=classes)


def npz(lab, count):
    inputs = RNG.integers(4, size=(count, 28, 28), dtype="u1").astype("f4")
    np.savez(lab.folder / "data.npz", x=inputs, y=np.arange(count) % 10)
    return check_data(lab, "data.npz")


def idx(lab, count):
    images = b"\0\0\x08\3" + struct.pack(">III", count, 28, 28) + RNG.bytes(count * 28 * 28)
    labels = b"\0\0\x08\1" + struct.pack(">I", count) + bytes(i % 10 for i in range(count))
    (lab.folder / "images").write_bytes(images)
    (lab.folder / "labels").write_bytes(labels)
    return check_data(lab, "images")


def job(lab, count):
    lab.job(rounds=1, config={f"k{index}": 1 for index in RNG.permutation(count)})
    return CHECK


def invite(lab, count):
    """The data is missing, so the site stops once it has read its invite."""
    check_data(lab, "data", features=[f"c{index}" for index in RNG.permutation(count)])
    return ["site", lab.invite("a"), "--data", "data"]


def safetensors(lab, count):
    header = {
        f"t{name}": {"dtype": "F32", "shape": [16], "data_offsets": [64 * i, 64 * i + 64]}
        for i, name in enumerate(RNG.permutation(count))
    }
    text = json.dumps(header).encode()
    (lab.folder / "model").write_bytes(struct.pack("<Q", len(text)) + text + bytes(64 * count))
    lab.job(rounds=1, model="model")
    return CHECK


def rounds(lab, count, **keys):
    lab.job(rounds=3, sites=2, **keys)
    model = [f"tensors={count}", f"elements={16 * count}"]
    return ["run", "job.yaml", "--dir", "run", "--", PUPPET, *model, "quiet=1"]


def rounds_from_file(lab, count):
    safetensors(lab, count)
    return rounds(lab, count, model="model")


CASES = [
    ("CSV rows of 30 numbers", csv_rows, 50_000),
    ("the same, gzipped", gzipped_csv, 50_000),
    ("CSV columns, in 20 rows", csv_columns, 10_000),
    ("named classes, 20 rows each", csv_classes, 2_000),
    ("npz images of floats", npz, 10_000),
    ("IDX images", idx, 60_000),
    ("keys in a job's config", job, 2_000),
    ("features in an invite", invite, 2_000),
    ("tensors in a model file", safetensors, 10_000),
    ("tensors in a run of 3 rounds with 2 sites", rounds, 10_000),
    ("the same, starting from a model file", rounds_from_file, 10_000),
]


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(lab, words):
    """The processor time of the command and all that it starts."""
    before = children_seconds()
    done = lab.roundel(*words, status=2 if words[0] == "site" else 0, timeout=600)
    seconds = children_seconds() - before
    if words[0] == "site":
        assert "cannot read data" in done.stderr, done.stderr
    if words[0] == "run":
        assert [len(entry["included"]) for entry in lab.status()["rounds"]] == [2] * 3
        lab.roundel("rm", "run")
    return seconds


def least_costs(prepare, sizes):
    """The sizes take turns, so that a busy spell hits them alike. Quick cases get more turns."""
    with contextlib.ExitStack() as stack:
        labs = [stack.enter_context(scratch_lab()) for _ in sizes]
        commands = list(map(prepare, labs, sizes))
        turns = []
        while len(turns) < TURNS or sum(map(sum, turns)) < SECONDS:
            turns.append(list(map(cost, labs, commands)))
    return [min(seconds) for seconds in zip(*turns, strict=True)]


def main():
    verdicts = Verdicts()
    for what, prepare, size in CASES:
        # Starting the process costs the same at any size, and would flatter the ratio.
        start, *costs = least_costs(prepare, (2, size, 10 * size))
        usual, large = (seconds - start for seconds in costs)
        assert usual > 0, f"{what}: too quick to measure"
        row = f"{what} ({size:,})"
        verdicts.note(f"{row}: at that size", usual, "s")
        verdicts.note(f"{row}: at ten times", large, "s")
        verdicts.at_most(f"{row}: growth", large / usual, MOST_TIMES, "times")
    verdicts.exit()


if __name__ == "__main__":
    main()
