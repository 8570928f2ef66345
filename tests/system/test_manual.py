"""The manual names only what exists, and all of it. tests/python/test_guide.py follows it."""

import ast
import re
import subprocess

import pytest
from harness import ROOT, ROUNDEL
from manual import PAGES, blocks, commands, flags, printed, section, source, usage


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_tests_that_the_promises_cite_exist():
    source = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    cited = re.findall(r"`(test_\w+)`", (ROOT / "docs/promises.md").read_text())
    assert cited
    assert [name for name in cited if f"def {name}(" not in source] == []


def test_every_command_and_flag_is_in_the_reference():
    page = (ROOT / "docs/commands.md").read_text().partition("\n## ")[0]
    rows = re.findall(r"^\| `(.*?)` \|", page.replace("\\|", "|"), re.MULTILINE)
    # --set has a section of its own.
    assert rows == [usage(name).replace(" [--set KEY=VALUE]...", "") for name in commands()]


def calls_in(text):
    """The command and the rest of each call of `roundel`, in examples and in backquotes. What a
    signature covers, such as `roundel frames 1`, is no call."""
    lines = "".join(blocks(text, "sh|console|")).replace("\\\n", "").splitlines()
    for code in lines + re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", text)):
        yield from re.findall(
            r"(?:^|[$/(]|\s)roundel\s+(?!roundel)([a-z]+)\b(?! \d+$)([^#|>;]*)", code
        )


def test_every_call_has_a_real_command_and_flags():
    texts = {page.name: page.read_text() for page in PAGES}
    for name in commands():
        texts[f"{name} --help"] = f"```\n{printed(name, '--help')}```"
    calls = [(where, *call) for where, text in texts.items() for call in calls_in(text)]
    assert len(calls) > 100
    for where, command, rest in calls:
        assert command in commands(), (where, command)
        assert flags(rest.partition(" -- ")[0]) <= flags(printed(command, "--help")), (where, rest)


def test_every_variable_is_in_the_reference_and_the_man_page():
    variables = set(re.findall(r'"((?:ROUNDEL|MLFLOW)_[A-Z_]+)[="]', source()))
    assert "ROUNDEL_INVITE" in variables
    for text in section("docs/commands.md", "Environment"), printed("generate", "man"):
        assert {name for name in variables if name not in text} == set()


def test_every_quoted_message_is_in_the_source():
    page = (ROOT / "docs/troubleshooting.md").read_text().partition("\n## ")[2]
    messages = re.findall(r"^\| `(.*?)` \|", page, re.MULTILINE)
    assert len(messages) == len(re.findall(r"^\| (?!Message)", page, re.MULTILINE)) > 0
    patterns = [".{1,40}".join(map(re.escape, message.split("..."))) for message in messages]
    assert [pattern for pattern in patterns if not re.search(pattern, source())] == []


def jobs_in(page):
    """A fragment gets the keys that it lacks. Lines that all set one key are alternatives."""
    for block in blocks(page.read_text(), "yaml"):
        keys = re.findall(r"^(\w+):", block, re.MULTILINE)
        needed = {"name": "example", "rounds": 1}
        if "train" in keys:
            needed["model"] = "{layers: [dense: 2]}"
        rest = "".join(f"\n{key}: {value}" for key, value in needed.items() if key not in keys)
        for job in block.splitlines() if len(keys) > len(set(keys)) == 1 else [block]:
            yield job + rest


def test_every_job_is_valid_but_for_the_files_that_it_names(tmp_path):
    jobs = [(page.name, job) for page in PAGES for job in jobs_in(page)]
    assert len(jobs) > 20
    for where, job in jobs:
        (tmp_path / "job.yaml").write_text(job)
        argv = [ROUNDEL, "check", tmp_path / "job.yaml"]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or "No such file" in done.stderr, (where, done.stderr)


def test_python_examples_parse_and_use_real_names():
    package = (ROOT / "python/roundel/__init__.py").read_text()
    public = set(ast.literal_eval(re.search(r"(?s)__all__ = (\[.*?])", package)[1]))
    examples = [code for page in PAGES for code in blocks(page.read_text(), "python")]
    for code in examples:
        ast.parse(code)
    used = set(re.findall(r"\broundel\.(\w+)", "".join(examples)))
    assert "join" in used and used <= public | {"keras", "lightning"}
    reference = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("python", "tracking"))
    assert [name for name in public if not re.search(rf"`(roundel\.)?{name}\b", reference)] == []


def test_the_c_guide_uses_real_names():
    name = r"\b(?:roundel_[a-z_]+|ROUNDEL_[A-Z_]+)\b"
    used = set(re.findall(name, (ROOT / "docs/c.md").read_text()))
    assert used and used <= set(re.findall(name, (ROOT / "include/roundel.h").read_text()))


def test_the_packages_to_install_are_those_of_the_scripts():
    lists = (ROOT / "scripts/packages.sh").read_text()
    lines = blocks(section("docs/install.md", "What a build needs"), "sh")[0].replace("\\\n", "")
    for kind, line in zip(("build", "python"), lines.splitlines(), strict=True):
        rows = re.search(rf"(?s){kind}_packages=\((.*?)\n\)", lists)[1]
        assert line.partition("#")[0].split()[3:] == re.findall(r'^ +"(\S+)', rows, re.MULTILINE)
