"""Reads the manual's pages, and the command's own account of itself."""

import functools
import re
import subprocess

from harness import ROOT, ROUNDEL

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]


def blocks(text, language=r"\w*"):
    """The fenced examples in that language."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [body for kind, body in found if re.fullmatch(language, kind)]


def section(page, heading=None):
    """What stands under a heading, up to the next. Without one, the page's opening."""
    parts = re.split(r"^##+ (.*)\n", (ROOT / page).read_text(), flags=re.MULTILINE)
    return parts[parts.index(heading) + 1] if heading else parts[0]


@functools.cache
def printed(*words):
    return subprocess.check_output([ROUNDEL, *words], text=True)


def commands():
    names = re.findall(r"^  ([a-z]+)  +[A-Z]", printed("--help"), re.MULTILINE)
    assert {"run", "generate"} <= set(names)
    return names


def usage(command):
    return printed(command, "--help").splitlines()[0].removeprefix("Usage: roundel ")


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


@functools.cache
def source():
    """The product's text, with C's and Python's adjacent string literals joined."""
    patterns = ["src/*/*.[ch]", "src/*/*.py", "python/roundel/*.py", "cmake/*.cmake"]
    text = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    return re.sub(r'"\s*(?:PRI\w+\s*"|\n\s*f?")', "", text).replace('\\"', '"')
