"""`mpirun -n N roundel simulate`, with Open MPI. Every test has a network of its own, because ranks
listen on all the addresses that they find."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import FULL_SIZE, PUPPET, ROOT, ROUNDEL, finals, until
from namespaces import Network, tool
from test_script_workers import at_work_in, history
from test_simulation import WIDE, job, write_rows

SIMULATE = [ROUNDEL, "simulate", "job.yaml", "--dir", "run"]


@pytest.fixture
def hosts(lab):
    tool("ompi_info")
    lab.env |= {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_plm_rsh_agent": "false",
        "OMPI_MCA_orte_tmpdir_base": str(lab.folder),
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # The names in Open MPI 5.
        "PRTE_MCA_hwloc_default_binding_policy": "none",
        "PRTE_MCA_plm_ssh_agent": "false",
        "PRTE_MCA_prte_tmpdir_base": str(lab.folder),
        "ASAN_OPTIONS": "detect_leaks=0",  # Open MPI has its own.
    }
    with Network() as network:
        yield network.host(), network.host()
        lab.close()
        until(lambda: not at_work_in(lab.folder), "the ranks to go", 30)


def mpirun(lab, hosts, *words, ranks=2):
    """Rank 0 is on the first host, and the others on the second, where mpirun starts its daemon."""
    agent = lab.folder / "agent"
    agent.write_text(f'#!/bin/sh\nshift\nexec {" ".join(hosts[1].prefix)} sh -c "$*"\n')
    agent.chmod(0o755)
    slots = f"{hosts[0].address}:1,{hosts[1].address}:{ranks - 1}"
    launcher = [tool("mpirun"), "-n", ranks, "--host", slots, "--map-by", "slot"]
    env = dict.fromkeys(("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"), str(agent))
    return lab.start(*hosts[0].prefix, *launcher, *SIMULATE, *words, env=env)


def rank_process(lab, rank):
    for pid in at_work_in(lab.folder):
        if f"\0OMPI_COMM_WORLD_RANK={rank}\0" in "\0" + Path(f"/proc/{pid}/environ").read_text():
            return pid
    raise AssertionError(f"there is no rank {rank}")


def test_the_trainer_gives_equal_bytes_with_ranks_in_two_namespaces(lab, hosts):
    job(lab, sites=40, per_round=20, rounds=20, model=WIDE, strategy="scaffold")
    lab.roundel("simulate", "job.yaml", "--dir", "alone")
    output = mpirun(lab, hosts, "--workers", 2, ranks=3).finish()
    assert output.count("simulated by 6 threads in 3 ranks") == 1
    assert history(lab) == history(lab, "alone")
    evaluations = [[one["evaluation"] for one in lab.status(d)["rounds"]] for d in ("run", "alone")]
    assert evaluations[0] == evaluations[1]
    assert hosts[1].sent_bytes() > 10 * (lab.dir / "model.safetensors").stat().st_size


def test_so_does_a_script_whose_failures_stay_its_own(lab, hosts):
    lab.job(rounds=3, sites=8)
    words = ["--watchdog", "3s", "--", PUPPET, "elements=1100000", "stride=999", "noise=1"]
    words += ["state=1", "frozen=1", "evaluate=1", "sleep=30", "only=site-2", "kill=2"]
    lab.roundel("simulate", "job.yaml", "--dir", "alone", *words)
    output = mpirun(lab, hosts, *words).finish()
    assert history(lab) == history(lab, "alone")
    assert list(lab.status()["rounds"][1]["excluded"]) == ["site-2"]
    assert len(finals(output)) == 2 and len(set(finals(output))) == 1
    assert output.count("| state 3 2") == 7
    assert hosts[1].sent_bytes() > 4_400_000


@pytest.mark.parametrize("loss", ["killed", "frozen"] + ["cut off"] * FULL_SIZE)
def test_a_lost_rank_fails_the_run_resumably(lab, hosts, loss):
    lab.job(rounds=4, sites=6)
    words = ["--", PUPPET, "noise=1", "state=1"]
    lab.roundel("simulate", "job.yaml", "--dir", "alone", *words)
    running = mpirun(lab, hosts, *words, "gate=open", "gated=3")
    until(lambda: running.output.count("| train 3") == 2, "both ranks to be at work")
    if loss == "cut off":
        hosts[1].cut()
        running.await_output("is lost: it has been silent")
        hosts[1].heal()
    else:
        os.kill(rank_process(lab, 1), signal.SIGKILL if loss == "killed" else signal.SIGSTOP)
    (lab.folder / "open").touch()
    assert running.popen.wait(60) != 0
    until(lambda: not at_work_in(lab.folder), "the ranks and workers to go")
    assert lab.status()["round"] == 2
    if loss == "killed":  # mpirun's SIGKILL may come before the record.
        assert lab.status()["state"] in ("failed", "interrupted")
    else:
        assert lab.status()["state"] == "failed"
        assert "rank 1 on" in running.output
    if loss == "killed":
        mpirun(lab, hosts, *words).finish()
    else:
        lab.roundel(*SIMULATE[1:], *words)
    assert history(lab) == history(lab, "alone")


@pytest.mark.parametrize(
    ("change", "message"),
    [(None, "rank 1 has other data than rank 0"), ("seed=2", "rank 1 has another job than")],
)
def test_ranks_that_differ_are_refused(lab, hosts, change, message):
    job(lab)
    other = lab.folder / "other"
    other.mkdir()
    for name in ("job.yaml", "test.csv"):
        shutil.copy(lab.folder / name, other)
    write_rows(lab, "other/train.csv", 600, seed=3)
    stray = f'set -- "$@" --set {change}' if change else "cd other"
    script = f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] || {stray}; exec "$@"'
    launcher = [tool("mpirun"), "-n", 2, "sh", "-c", script, "sh"]
    running = lab.start(*hosts[0].prefix, *launcher, *SIMULATE)
    assert running.finish(2).count(message) == 1
    assert not lab.dir.exists()


def test_several_copies_never_run_alone_and_one_needs_no_mpi(lab, hosts):
    job(lab)
    assert "mpi" not in subprocess.check_output(["ldd", ROUNDEL], text=True)
    (lab.folder / "libmpi.so.40").write_text("not a library")
    without = {"LD_LIBRARY_PATH": str(lab.folder)}
    for env, message in [
        (without | {"OMPI_COMM_WORLD_SIZE": "4"}, "need Open MPI"),
        (without | {"SLURM_STEP_NUM_TASKS": "2"}, "need Open MPI"),
        ({"PMI_SIZE": "3"}, "one of 3 copies, but Open MPI finds 1"),
    ]:
        assert message in lab.start(*hosts[0].prefix, *SIMULATE, env=env).finish(2)
        assert not lab.dir.exists()
    lab.start(*SIMULATE, env=without | {"OMPI_COMM_WORLD_SIZE": "1"}).finish()


def test_the_slurm_example_runs(lab, hosts):
    example = ROOT / "examples/slurm"
    shutil.copy(example / "job.yaml", lab.folder)
    env = {"SLURM_NTASKS": "2", "SLURM_CPUS_PER_TASK": "2"}
    env["PATH"] = f"{ROUNDEL.parent}:{os.environ['PATH']}"
    small = ["--set", "rounds=1", "--set", "per_round=4", "--set", "sites=100"]
    running = lab.start(*hosts[0].prefix, "sh", example / "simulate.sbatch", *small, env=env)
    assert "4 threads in 2 ranks" in running.finish()
    assert len(lab.status("runs/cluster")["rounds"][0]["included"]) == 4
