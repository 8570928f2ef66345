"""The rivals' environments: build-bench/NAME holds what bench/rivals/NAME.txt pins.

Each has its own, since their requirements conflict.
"""

import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ENVIRONMENTS = FOLDER.parents[1] / "build-bench"


def python(name):
    """Installs the environment, unless it is up to date."""
    pins, home = FOLDER / f"{name}.txt", ENVIRONMENTS / name
    program, stamp = home / "bin/python", home / "roundel-stamp"
    place = f"{home} {sys.version}\n"  # An environment survives neither a move nor another Python.
    stamped = stamp.read_text() if stamp.exists() else ""
    if stamped != place + pins.read_text():
        print(f"Installing {pins.name} into {home}", flush=True)
        if not stamped.startswith(place):
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([program, "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        stamp.write_text(place + pins.read_text())
    return program


def versions(name):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", (FOLDER / f"{name}.txt").read_text(), re.M))
