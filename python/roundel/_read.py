"""Reading a run back, tracked or federated, live or not."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _native, _values

# `struct point`
_POINT = np.dtype([("step", "<i8"), ("value", "<f8"), ("time", "<f8"), ("simulated_time", "<f8")])


class Columns(TypedDict):
    """Arrays of one length, with a row for each value."""

    name: NDArray[np.object_]
    step: NDArray[np.int64]
    value: NDArray[np.float64]
    site: NDArray[np.object_]
    time: NDArray[np.float64]
    simulated_time: NotRequired[NDArray[np.float64]]


@dataclass(frozen=True)
class Results:
    """How a run stood when `read` was called."""

    dir: Path
    name: str
    state: str
    project: str | None
    tags: list[str]
    config: dict[str, Any]
    last: dict[str, float]
    """The last value of each metric that has no site."""

    def metrics(self, name: str | None = None, site: str | None = None) -> Columns:
        """The scalars so far, or those of one name or site, for `pandas.DataFrame(...)`."""
        data = _native.read_metrics(os.fsencode(self.dir), name, site)
        keys: list[tuple[str, str | None]] = []
        batches = []
        at = 0
        while at < len(data):
            end = data.index(0, data.index(0, at) + 1)
            label, _, whose = data[at:end].decode().partition("\0")
            at = end + 9
            while count := int.from_bytes(data[at - 8 : at], "little"):
                keys.append((label, whose or None))
                batches.append(np.frombuffer(data, _POINT, count, at))
                at += count * _POINT.itemsize + 8
        points = np.concatenate([np.empty(0, _POINT), *batches])
        table = np.array(keys, object).reshape(-1, 2).repeat([len(one) for one in batches], axis=0)
        columns = Columns(
            name=table[:, 0],
            step=points["step"],
            value=points["value"],
            site=table[:, 1],
            time=points["time"],
        )
        if not np.isnan(points["simulated_time"]).all():
            columns["simulated_time"] = points["simulated_time"]
        return columns


def read(dir: str | os.PathLike[str]) -> Results:
    """Reads the run in a folder, without changing it."""
    path = _values.path(dir, "dir")
    card = json.loads(_native.read_card(path))
    return Results(
        Path(os.fsdecode(path)).absolute(),
        **{key: card[key] for key in ("name", "state", "project", "tags", "config")},
        last={name: float(value) for name, value in card["metrics"].items()},
    )
