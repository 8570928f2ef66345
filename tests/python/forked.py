"""Runs scripts in processes that are forked from one, so that torch is imported once."""

import multiprocessing
import os
import runpy

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["torch", "torch._dynamo"])


def start(script, folder, name):
    """As the site with the invite NAME.invite in `folder`. Its output is added to NAME.log."""
    process = context.Process(target=run, args=(str(script), str(folder), name), daemon=True)
    process.start()
    return process


def run(script, folder, name):
    os.chdir(folder)
    os.environ["ROUNDEL_INVITE"] = f"{name}.invite"
    with open(f"{name}.log", "ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    runpy.run_path(script, run_name="__main__")
