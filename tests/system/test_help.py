"""The command's help, its man page, and completion in the real shells."""

import os
import re
import shutil
import subprocess

import pytest
from harness import ROUNDEL
from manual import commands, flags, printed, usage


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def test_every_command_has_help_with_an_example(lab):
    for command in commands():
        assert re.search(rf"Example:\n\s+roundel {command}\b", printed(command, "--help"))
        assert lab.roundel("help", command).stdout == printed(command, "--help")
        assert " JOB" not in usage(command) or "--set" in flags(usage(command))
        if re.match(rf"{command} [^[]", usage(command)):
            assert f"{command} needs " in lab.roundel(command, status=2).stderr


def test_an_unknown_form_is_refused_with_the_choices(lab):
    done = lab.roundel("generate", "csh", status=2)
    assert "man|bash|zsh|fish" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("resume runs/x", "repeat the command that started the run"),
        ("completion bash", "use `roundel generate`"),
        ("run job.yaml --rounds 3", "--set KEY=VALUE"),
        ("run train.py", "`roundel run job.yaml -- python train.py`"),
        ("serve a.invite", "a.invite is an invite, not a job"),
        ("status x", "list runs with `roundel ls`"),
        ("status runs", "`roundel ls runs`"),
    ],
)
def test_a_newcomers_guess_gets_the_right_advice(lab, words, advice):
    lab.job(rounds=1)
    lab.invite("a")
    (lab.folder / "train.py").write_text("import roundel\n")
    (lab.folder / "runs/x").mkdir(parents=True)
    assert advice in lab.roundel(*words.split(), status=2).stderr


def test_an_invite_says_if_the_job_names_no_address(lab):
    (lab.folder / "job.yaml").write_text("name: x\nrounds: 1\n")
    assert "only on this machine" in lab.roundel("invite", "job.yaml", "a").stderr
    for words in (
        ["--address", "https://x.example:7443"],
        ["--set", "address=https://x.example:7443"],
    ):
        assert lab.roundel("invite", "job.yaml", "a", *words).stderr == ""


def test_man_shows_all_of_the_help():
    need("man")
    done = subprocess.run(
        ["man", "--warnings=all", "--local-file", "-"],
        input=printed("generate", "man"),
        env=os.environ | {"LC_ALL": "C.UTF-8", "MANWIDTH": "80"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr == ""
    page = "".join(done.stdout.split())
    for command in commands():
        text = re.sub(r"Usage:|Options:|-h, --help .*|`", "", printed(command, "--help"))
        assert "".join(text.split()) in page


# Each types the lines that it is given, presses Tab, and prints the offers, then a line of "=".
BASH = r"""
    source <(roundel generate bash)
    for COMP_LINE; do
        COMP_POINT=${#COMP_LINE} COMPREPLY=()
        _roundel roundel "${COMP_LINE##*[ =:]}"
        printf '%s\n' "${COMPREPLY[@]}" =
    done
"""
FISH = r"""
    roundel generate fish | source
    for line in $argv
        complete --do-complete $line | string replace --all --regex '^--\w+=|\t.*' ''
        echo =
    end
"""
# zsh completes only at a terminal. Its matches all pass through compadd.
ZSH = r"""
    cat >../start.zsh <<'END'
        autoload -U compinit && compinit -u -D
        source <(roundel generate zsh)
        compadd() {
            if (( ! ${@[(I)-[ADO]]} )); then
                local -a hits
                builtin compadd -O hits "$@"
                print -rl -- $hits >>../offers
            fi
            builtin compadd "$@"
        }
        unsetopt auto_list
        zle-line-init() { print READY$(( 1 + 1 )) }
        zle -N zle-line-init
END
    zmodload zsh/zpty
    zpty shell zsh -f -i
    zpty -w shell 'source ../start.zsh'
    zpty -r shell ignored '*READY2*'
    for line; do
        zpty -w shell $line$'\t\x15''print = >>../offers'
        zpty -r shell ignored '*READY2*'
    done
    zpty -d shell
    cat ../offers
"""
SHELLS = {
    "bash": ["bash", "--norc", "-c", BASH, "bash"],
    "zsh": ["zsh", "-f", "-c", ZSH, "zsh"],
    "fish": ["fish", "--no-config", "-c", FISH],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(shell, tmp_path):
    need(shell)
    work = tmp_path / "work"
    (work / "runs").mkdir(parents=True)
    (work / "rules.yaml").touch()
    expected = {
        "si": {"simulate", "site"},
        "help rev": {"revoke"},
        "--v": {"--version"},
        "run ru": {"rules.yaml", "runs"},
        "status ru": {"runs"},
        "ls runs ru": {"runs"},
        "status --json ru": {"runs"},
        "run rules.yaml --dir ru": {"runs"},
        "run rules.yaml --dir=ru": {"runs"},
        "serve --listen 0.0.0.0:7443 --set a=b rul": {"rules.yaml"},
        "serve rules.yaml --listen ru": set(),
        "invite rules.yaml a --ca sy": {"system"},
        "invite rules.yaml a --ca rul": {"rules.yaml"},
        "export runs --to ten": {"tensorboard:"},
        "generate f": {"fish"},
        "run rules.yaml -- rounde": {"roundel"},
        "run rules.yaml -- cat rul": {"rules.yaml"},
    }
    if shell != "fish":
        expected["export runs --to clearml:rul"] = {"rules.yaml"}
    expected |= {f"{name} --": flags(usage(name)) | {"--help"} for name in commands()}
    (tmp_path / "roundel").symlink_to(ROUNDEL)
    path = os.pathsep.join([str(tmp_path), os.defpath])
    output = subprocess.check_output(
        [*SHELLS[shell], *(f"roundel {line}" for line in expected)],
        executable=shutil.which(shell),
        cwd=work,
        env={"PATH": path, "HOME": str(tmp_path), "TERM": "xterm"},
        text=True,
        timeout=120,
    )
    answers = re.split(r"^=\n", output, flags=re.MULTILINE)[:-1]
    offers = [{word.rstrip("/") for word in answer.split()} - {"--"} for answer in answers]
    assert dict(zip(expected, offers, strict=True)) == expected
