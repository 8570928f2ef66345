"""Traces of devices, against pickles that Python writes and FedScale's rules."""

import collections
import gzip
import math
import os
import pickle
import random
import subprocess

import numpy as np
import pytest
from harness import PROGRAMS

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
NEVER = 2**63 - 1
Answer = collections.namedtuple("Answer", "compute kbit work_ms online next_online next_offline")


@pytest.fixture
def probe(tmp_path):
    """Takes each trace as bytes or as a word. Gives the answers, or with `refused` the error."""

    def ask(questions=(), speeds="-", availability="-", seed=0, refused=False):
        words = []
        for name, trace in [("speeds", speeds), ("availability", availability)]:
            if isinstance(trace, bytes):
                (tmp_path / name).write_bytes(trace)
            words.append(name if isinstance(trace, bytes) else trace)
        done = subprocess.run(
            [PROGRAMS / "device_probe", *words, str(seed)],
            input="".join(f"{client} {ms}\n" for client, ms in questions),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == (2 if refused else 0), done.stderr
        ask.log = done.stderr
        rows = [line.split() for line in done.stdout.splitlines()]
        answers = [Answer(*map(float, row[:2]), *map(int, row[2:])) for row in rows]
        return done.stderr if refused else answers

    return ask


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_speeds_read_as_python_reads_them(probe, protocol):
    draw = random.Random(protocol)
    kinds = [float, int, np.float64, np.float32, np.int64, np.int32, np.uint16, np.uint64]
    # Enough for long memo keys, several batches and frames, and every byte in a scalar.
    trace = {
        draw.choice([int, np.int64])(key): {
            "communication": draw.choice(kinds)(draw.uniform(1, 60000)),
            "computation": draw.choice(kinds)(draw.uniform(0, 300)),
        }
        for key in draw.sample(range(1, 2501), 2500)
    }
    trace[7] = {"computation": True, "communication": 2**40}
    trace[8] = trace[9]
    ring = []
    ring.append((ring,))
    others = [None, 2**70, -(2**70), b"", b"\xff\n", "é\\\n", {1}, frozenset([2]), (1, 2, 3, 4)]
    trace[10]["other"] = [*others, ring, ring[0], np.str_("x"), np.bool_(1), np.float16(1)]
    data = pickle.dumps(trace, protocol)
    answers = probe([(index, 0) for index in range(2600)], speeds=data)
    for client, answer in enumerate(answers, 1):
        entry = trace.get(client % len(trace), {"computation": 1, "communication": 1})
        compute, kbit = float(entry["computation"]), float(entry["communication"])
        assert (answer.compute, answer.kbit) == (compute, kbit)
        seconds = 3 * 200 * compute / 1000 + 2**20 * 8 / 1024 / kbit
        assert -1e-6 < answer.work_ms - seconds * 1000 < 1 + 1e-6
    assert len(answers) == 2600


def test_pickles_of_older_pythons_and_numpys(probe):
    scalar = (
        b"cnumpy.core.multiarray\nscalar\n(cnumpy\ndtype\n(S'f8'\nI0\nI1\ntR(I3\nS'>'\nNNNI-1\n"
        b"I-1\nI0\ntbS'@\\n\\x00\\x00\\x00\\x00\\x00\\x00'\ntR"
    )
    data = b"(dp1\nL0L\n(dp2\nS'computation'\n" + scalar + b"sU\x0dcommunicationF8.5\nss."
    assert probe([(0, 0)], speeds=data)[0][:2] == (3.25, 8.5)


def random_availability(draw):
    trace = {}
    for key in draw.sample(range(1000), 12):
        period = draw.choice([7, 20])
        starts = [draw.randrange(period + 2) for _ in range(draw.randrange(5))]
        ends = [start + draw.choice([0, 1, 3, 9]) for start in starts]
        trace[key] = {"active": starts, "inactive": ends, "finish_time": period, "model": "a"}
    trace[-1] = {"active": (0,), "inactive": (np.int64(5),), "finish_time": np.float64(5)}
    trace[-2] = {"active": [4, 0], "inactive": [6, 1], "finish_time": 6}
    return trace


def check_availability(answers, questions, entries):
    times = np.arange(80_000)
    online = []
    for entry in entries:
        phase = times % (entry["finish_time"] * 1000)
        online.append(np.zeros(len(times), bool))
        for start, end in zip(entry["active"], entry["inactive"], strict=True):
            online[-1] |= (start * 1000 <= phase) & (phase <= end * 1000)
    for (index, ms), answer in zip(questions, answers, strict=True):
        ahead = online[index % len(entries)][ms:]
        firsts = [ms + int(side.argmax()) if side.any() else NEVER for side in (ahead, ~ahead)]
        assert answer[3:] == (ahead[0], *firsts), (index, ms)


QUESTIONS = [(i, s * 1000 + ms) for i in range(16) for s in range(1, 23) for ms in (-1, 0, 1)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_availability_follows_fedscales_rule(probe, protocol):
    trace = random_availability(random.Random(protocol))
    entries = list(trace.values())
    answers = probe(QUESTIONS, availability=pickle.dumps(trace, protocol))
    check_availability(answers, QUESTIONS, entries[1:] + entries[:1])


def test_availability_from_csv(probe):
    entries = list(random_availability(random.Random(9)).values())
    rows = [f"d{i},,,{entry['finish_time']}" for i, entry in enumerate(entries)]
    windows = [
        f"d{i},{start},{end},{entry['finish_time']}"
        for i, entry in enumerate(entries)
        for start, end in zip(entry["active"], entry["inactive"], strict=True)
    ]
    random.Random(1).shuffle(windows)
    text = "\n".join(["client,active,inactive,finish_time", *rows, *windows])
    check_availability(probe(QUESTIONS, availability=text.encode()), QUESTIONS, entries)


def test_windows_without_a_period_happen_once(probe):
    answers = probe([(0, 0), (0, 2000), (0, 3001)], availability=b"client,active,inactive\na,1,3\n")
    assert [answer[3:] for answer in answers] == [(0, 1000, 0), (1, 2000, 3001), (0, NEVER, 3001)]


@pytest.mark.parametrize(
    "table",
    [
        b"computation,communication\n1.125,2000\n42.5,3\n",
        "Phones\r\n\r\nname;Communication;Computation\r\na;2000;1,125\r\nb;3;42,5".encode("utf-16"),
        gzip.compress(b"# measured\ncomputation\tcommunication\n1.125\t2e3\n\n42.5\t3\n", mtime=0),
    ],
)
def test_speeds_from_csv(probe, table):
    answers = probe([(0, 0), (1, 0), (2, 0)], speeds=table)
    assert [answer[:2] for answer in answers] == [(1.125, 2000), (42.5, 3), (1.125, 2000)]


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickle_that_names_a_callable_is_refused(probe, tmp_path, protocol):
    for value, name in [
        (MakesFolder(), "posix.mkdir"),
        (collections.OrderedDict(), "collections.OrderedDict"),
        (np.zeros(2), "numpy."),
        (len, ".len"),
    ]:
        for whole in value, {0: {"computation": 1, "communication": 1, "note": value}}:
            error = probe(speeds=pickle.dumps(whole, protocol), refused=True)
            assert "asks to call" in error and name in error
    assert not (tmp_path / "made").exists()


SPEEDS = pickle.dumps({0: {"computation": 1, "communication": 2}})


@pytest.mark.parametrize(
    ("which", "data", "words"),
    [
        ("speeds", SPEEDS[:-9], "not a whole pickle"),
        ("speeds", SPEEDS + SPEEDS, "not a whole pickle"),
        ("speeds", b"\x80\x06" + SPEEDS[2:], "protocol 6"),
        ("speeds", pickle.dumps([1]), "not of a dict"),
        ("speeds", pickle.dumps({}), "has no devices"),
        ("speeds", pickle.dumps({0: {"computation": math.nan, "communication": 1}}), "entry 1"),
        ("speeds", b"", "is empty"),
        ("speeds", b"computation,speed\n1,2\n", 'no column "communication"'),
        ("speeds", b"computation,communication\n1,2\n3,0\n", "line 3: communication cannot be 0"),
        ("speeds", b"computation,communication\n1,5,2\n", "line 2 has more cells"),
        ("speeds", b"computation;communication\n1;2.000\n", "decimals or for thousands"),
        ("availability", b"client,active,inactive\na,1,2\nTotal,1,2\n", "line 3 lacks cells, or"),
        ("availability", b"client,active,inactive\na,1,2\nthe end\n", "line 3 lacks cells, or"),
        ("availability", SPEEDS, "entry 1 is no device's availability"),
        ("availability", b"client,active,inactive\na,5,1\n", "line 2: the window ends before"),
        ("availability", b"client,active,inactive,finish_time\na,1,2,9\na,3,4,8\n", "line 3"),
    ],
)
def test_bad_traces_are_refused(probe, which, data, words):
    assert words in probe(**{which: data}, refused=True)


def test_synthetic_devices_are_as_documented(probe):
    questions = [(client, 12_345_678) for client in range(990_000, 1_000_000)]
    answers = probe(questions, "synthetic", "synthetic", seed=1)
    assert "speeds and availability are synthetic" in probe.log
    table = np.array(answers)
    logs = np.log(table[:, :2])
    assert np.allclose(logs.mean(0), np.log([50, 10_000]), atol=0.04)
    assert np.allclose(logs.std(0), [0.7, 1], atol=0.03)
    assert abs(np.corrcoef(logs.T)[0, 1]) < 0.04
    assert abs(table[:, 3].mean() - 0.26) < 0.02
    assert probe(questions[:50], "synthetic", "synthetic", seed=1) == answers[:50]
    assert probe(questions[:1], "synthetic", "synthetic", seed=2) != answers[:1]
    starts = [(c, a.next_online) for (c, _), a in zip(questions, answers, strict=True) if not a[3]]
    lengths = [a.next_offline - a.next_online for a in probe(starts, "-", "synthetic", seed=1)]
    assert 600_000 <= min(lengths) and max(lengths) <= 4 * 3600_000


def test_without_traces_work_takes_no_time(probe):
    assert probe([(5, 7)]) == [(0, math.inf, 0, 1, 7, NEVER)]
