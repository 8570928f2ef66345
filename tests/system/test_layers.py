"""A folder of src/ includes only folders on lower lines, and core/ touches nothing outside."""

import os
import re
import subprocess

import pytest
from harness import BUILD, ROOT

LINES = [
    "cli",
    "ui api exchange",
    "sim",
    "node",
    "core track",
    "net store job",
    "nn",
    "policy data",
    "tensor",
    "base",
]
DEPTH = {folder: depth for depth, line in enumerate(LINES) for folder in line.split()}
NEVER = {("core", "net"), ("core", "store")}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')

# What a core may call outside the project. Anything else is suspect until it is listed.
PURE = re.compile(
    r"""(mem|str)\w+ | (m|c|re)alloc | reallocarray | free | qsort(_r)? | bsearch | v?snprintf
    | abort | l{0,2}abs | l{0,2}round | f(abs|max|min|mod) | ceil | floor | sqrt | exp | log | pow
    | ldexp | frexp | json_(?!(load|dump)(f|fd|_file)$)\w+ | _GLOBAL_OFFSET_TABLE_
    | __(assert_fail | stack_chk_\w+ | (mem|str|v?snprintf)\w*_chk | (a|t|ub)san_\w+ | gcov_\w+)
    | __u?(div|mod|divmod)ti[34] | __float(un)?tidf""",
    re.VERBOSE,
)
# The project's own ways to files, clocks and threads.
IMPURE = re.compile(r"(file|dir|clock|awake_clock|thread)_\w+|blob_(?!ref_)\w+")


def included_folder(src, path, bracket, name):
    """The folder that an include reaches, or None for a system header."""
    if name == "roundel.h":
        return "api"
    if bracket == '"' and (path.parent / name).exists():
        name = os.path.relpath(path.parent / name, src)
    name = os.path.normpath(name)
    if bracket == "<" and not (src / name).exists():
        return None
    return name.split("/")[0]


def include_faults(src):
    faults = []
    for path in sorted(path for path in src.rglob("*") if path.is_file()):
        where = path.relative_to(src)
        folder = where.parts[0]
        if folder not in DEPTH:
            faults.append(f"{where}: unknown folder; give it a line")
            continue
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            match = INCLUDE.match(line)
            other = match and included_folder(src, path, *match.groups())
            if other in (None, folder):
                continue
            if DEPTH.get(other, -1) <= DEPTH[folder] or (folder, other) in NEVER:
                faults.append(f"{where}:{number}: {folder} may not include {match[2]}")
    return faults


def symbols(option, *files):
    listing = subprocess.check_output(["nm", "--portability", "-g", option, *files], text=True)
    return {line.split()[0] for line in listing.splitlines() if line and not line.endswith(":")}


def impure_calls(core, lower):
    """What `core` uses of the outside world, given the libraries that it may rest on."""
    used = symbols("--undefined-only", core) - symbols("--defined-only", core)
    ours = symbols("--defined-only", *lower)
    return sorted(
        name
        for name in used
        if (IMPURE.fullmatch(name) if name in ours else not PURE.fullmatch(name))
    )


def below_core():
    return [BUILD / f"libroundel_{name}.a" for name in ("policy", "tensor", "base")]


def test_includes_point_down():
    assert list((ROOT / "src").glob("base/*.c"))
    assert include_faults(ROOT / "src") == []


def test_core_touches_no_socket_file_clock_or_thread():
    assert impure_calls(BUILD / "libroundel_core.a", below_core()) == []


@pytest.mark.parametrize(
    ("folder", "line", "allowed"),
    [
        ("node", '#include "core/a.h"', True),
        ("core", '#include "core/a.h"', True),
        ("core", '#include "a.h"', True),
        ("base", "#include <net/if.h>", True),
        ("cli", '#include "roundel.h"', True),
        ("base", '#include "tensor/a.h"', False),
        ("sim", '#include "ui/a.h"', False),
        ("net", '#include "store/a.h"', False),
        ("core", '#include "track/a.h"', False),
        ("core", '#include "net/a.h"', False),
        ("core", "  #  include <store/a.h>", False),
        ("nn", '#include "../job/a.h"', False),
        ("nn", '#include "base/../job/a.h"', False),
        ("node", "#include <roundel.h>", False),
        ("cli", '#include "elsewhere/a.h"', False),
    ],
)
def test_a_planted_include_is_judged(tmp_path, folder, line, allowed):
    for name in DEPTH:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.h").touch()
    (tmp_path / folder / "a.c").write_text(f"/* A comment. */\n{line}\n")
    places = [fault.split(": ")[0] for fault in include_faults(tmp_path)]
    assert places == ([] if allowed else [f"{folder}/a.c:2"])


def test_a_planted_folder_is_caught(tmp_path):
    (tmp_path / "util").mkdir()
    (tmp_path / "util" / "a.c").touch()
    assert include_faults(tmp_path) == ["util/a.c: unknown folder; give it a line"]


def test_planted_calls_are_caught(tmp_path):
    bad = ["blob_open", "clock_now_ms", "file_read", "fopen", "json_load_file", "pthread_create"]
    bad += ["socket", "thread_start", "time"]
    good = ["blob_ref_equal", "duration_format", "json_object", "malloc", "memcpy"]
    source = tmp_path / "core.c"
    source.write_text(
        "".join(f"void {f}(void); void use_{f}(void) {{ {f}(); }}\n" for f in bad + good)
    )
    subprocess.run(["cc", "-c", "-fno-builtin", source], cwd=tmp_path, check=True)
    assert impure_calls(tmp_path / "core.o", below_core()) == bad
