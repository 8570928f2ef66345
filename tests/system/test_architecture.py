"""docs/architecture.md is a true map of src/."""

import re

from harness import ROOT
from test_layers import LINES

SRC = ROOT / "src"
PAGE = (ROOT / "docs/architecture.md").read_text()


def first_column(heading):
    table = re.search(rf"^\| {re.escape(heading)} .*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)[1]
    return [re.findall(r"`(.*?)`", row.split("|")[1]) for row in table.splitlines()]


def test_it_has_the_layers_that_are_enforced():
    rows = [{folder.rstrip("/") for folder in row} for row in first_column("Folders")]
    assert rows == [set(line.split()) for line in LINES]


def test_the_files_that_it_names_exist():
    paths = re.findall(r"`(\w+/[\w/*.-]*)`", PAGE)
    assert paths
    assert [path for path in paths if not [*SRC.glob(path), *ROOT.glob(path)]] == []


def test_it_places_every_driver():
    patterns = [pattern for row in first_column("Files in `src/node/`") for pattern in row]
    placed = [set(SRC.glob(f"node/{pattern}")) for pattern in patterns]
    assert all(placed)
    assert set(SRC.glob("node/*.[ch]")).difference(*placed) == set()
