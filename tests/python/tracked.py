"""Reading what tracked runs have kept."""

import contextlib
import json
import sqlite3
import subprocess

from federation import SCRIPTS


def records(fed, dir, *options):
    found = json.loads(fed.roundel("metrics", dir, "--json", *options).stdout)
    return [record for record in found if not record["name"].startswith("system/")]


def items(dir):
    """The last text, image, histogram or table of each name, straight from the database."""
    with contextlib.closing(sqlite3.connect(dir / "metrics.db")) as db:
        query = "SELECT name, bytes FROM item JOIN series ON series = id ORDER BY number"
        return dict(db.execute(query))


def library(source, path):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", SCRIPTS / source, "-o", path], check=True
    )
    return path


def stalling(fed):
    """The environment of a process whose disk stalls while the file `stall` exists."""
    return {"LD_PRELOAD": library("stall.c", fed.folder / "stall.so"), "STALL": "stall"}
