"""What pip and cmake install works from a folder outside the checkout."""

import importlib.metadata
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from harness import BUILD, FULL_SIZE, ROOT, until
from safetensors.numpy import load_file

TRAIN = """
    import numpy as np, roundel
    model = {"w": np.zeros(2)}
    with roundel.join(model) as site:
        for rnd in site.rounds():
            model["w"] += 1 + rnd.index
            rnd.submit(examples=1)
    print("from", roundel.__file__)
"""
# What the manylinux standard promises on every machine.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|z))\.so")


def output_of(*argv, **options):
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def exported(library):
    return output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split()


def needed(binary):
    return {Path(path).resolve() for path in re.findall(r"=> (\S+)", output_of("ldd", binary))}


def install(prefix, *words):
    """Into a new environment. Returns its bin folder."""
    venv.create(prefix, symlinks=True)
    output_of(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", *words)
    return prefix / "bin"


def federate(fed, bin, *wrapper, preamble=""):
    shutil.rmtree(fed.dir, ignore_errors=True)
    fed.job(rounds=2, sites=2)
    train = fed.script(f"    {preamble}" + TRAIN)
    words = [bin / "roundel", "run", "job.yaml", "--dir", "run", "--", bin / "python", train]
    output = fed.start(*wrapper, *words).finish()
    assert load_file(fed.dir / "model.safetensors")["w"].tolist() == [3, 3]
    assert output.count(f"from {bin.parent}/") == 2


def check_help(prefix):
    for form, path in [
        ("man", "man/man1/roundel.1"),
        ("bash", "bash-completion/completions/roundel"),
        ("zsh", "zsh/site-functions/_roundel"),
        ("fish", "fish/vendor_completions.d/roundel.fish"),
    ]:
        made = output_of(prefix / "bin/roundel", "generate", form)
        assert (prefix / "share" / path).read_text() == made
    if shutil.which("man"):
        found = output_of("man", "--where", "roundel", env={"PATH": f"{prefix}/bin:{os.defpath}"})
        assert found == f"{prefix}/share/man/man1/roundel.1\n"


def test_the_package_under_test_brings_the_command(fed):
    bin = Path(sysconfig.get_path("scripts"))
    federate(fed, bin)
    assert importlib.metadata.version("roundel") in output_of(bin / "roundel", "--version")
    assert importlib.metadata.requires("roundel") == ["numpy>=1.24"]


def test_the_command_is_the_binary_itself(fed):
    fed.job(rounds=1)
    fed.invite("a")
    command = Path(sysconfig.get_path("scripts"), "roundel")
    assert fed.start(command, "serve", "absent.yaml").finish(2).count("\n") == 1
    waiter = fed.start(command, "wait", "run")
    direct = fed.start(BUILD / "roundel", "wait", "run")
    until(lambda: Path(f"/proc/{waiter.pid}/exe").resolve().name == "roundel", "the exec")

    def ignored(process):
        return re.search(r"SigIgn:.*", Path(f"/proc/{process.pid}/status").read_text())[0]

    until(lambda: ignored(waiter) == ignored(direct), "the same signals to be ignored", 5)
    for process in (waiter, direct):
        process.signal(signal.SIGUSR1)
        process.finish(-signal.SIGUSR1)


@pytest.mark.skipif(not FULL_SIZE, reason="compiles everything again; set ROUNDEL_FULL_SIZE=1")
@pytest.mark.parametrize("source", [ROOT, f"git+file://{ROOT}"], ids=["folder", "git"])
@pytest.mark.timeout(1800)
def test_installing_from_source(fed, source):
    federate(fed, install(fed.folder / "venv", source))


def check_contents(wheel, packages):
    assert re.fullmatch(r"roundel-[\d.]+-cp311-abi3-manylinux.*\.whl", wheel.name)
    assert wheel.stat().st_size < 40_000_000
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"roundel/py.typed", "roundel/_native.pyi"} <= set(names)
    assert not [name for name in names if name.endswith((".c", ".h", ".a", ".pyc"))]

    assert exported(packages / "roundel/_native.abi3.so") == ["PyInit__native"]
    bundled = set((packages / "roundel.libs").iterdir())
    for binary in ("_native.abi3.so", "bin/roundel"):
        outside = needed(packages / "roundel" / binary) - bundled
        assert not [path for path in outside if not SYSTEM.match(path.name)]

    licences = next(packages.glob("roundel-*.dist-info")) / "licenses/bundled"
    rows = [line.split("\t") for line in (licences / "INDEX.tsv").read_text().splitlines()[1:]]
    assert len(rows) == len(bundled) + 1 and rows[-1][1] == "libjs-chart.js"
    assert b"Chart.js v" in (packages / "roundel/bin/roundel").read_bytes()
    assert all((licences / f"{row[1]}.txt").stat().st_size > 200 for row in rows)
    assert (licences / "common-licenses/LGPL-2.1").exists()


@pytest.mark.timeout(900)
def test_the_wheel(fed):
    """One test, so that parallel test workers do not each build it."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    output_of(ROOT / "scripts/wheel", env=os.environ | {"PATH": path})
    (wheel,) = (ROOT / "dist").glob("roundel-*.whl")
    bin = install(fed.folder / "venv", "--no-deps", wheel)
    packages = next(bin.parent.glob("lib/*/site-packages"))
    check_contents(wheel, packages)
    check_help(bin.parent)
    numpy = importlib.metadata.distribution("numpy").locate_file("")
    (packages / "borrowed.pth").write_text("\n".join([str(numpy), *site.getsitepackages()]))

    # Beside other copies of its libraries: loaded after it, and before it for all to see.
    use = "ssl.create_default_context(); sqlite3.connect(':memory:').execute('select 1')"
    federate(fed, bin, preamble=f"import roundel._native, sqlite3, ssl, torch; {use}")
    flags = "import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)"
    federate(fed, bin, preamble=f"{flags}; import sqlite3, ssl; {use}")

    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("hiding Debian's libraries needs mount namespaces; the rest passed")
    plain = ROOT / "build-python/roundel"
    hidden = " ".join(str(path) for path in needed(plain) if not SYSTEM.match(path.name))
    script = f"""set -e
        for library in {hidden}; do mount --bind /dev/null $library; done
        if {plain} --version; then exit 9; fi
        exec "$@"
    """
    federate(fed, bin, "unshare", "-rm", "sh", "-c", script, "sh")


def test_a_source_build_names_the_missing_package(tmp_path):
    for folder in output_of("pkg-config", "--variable=pc_path", "pkg-config").strip().split(":"):
        for file in Path(folder).glob("*.pc"):
            if file.name != "libzip.pc":
                shutil.copy(file, tmp_path)
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    with pytest.raises(AssertionError, match=r"apt-get install libzip-dev\n"):
        pip = [sys.executable, "-m", "pip", "install", "--target", tmp_path / "target"]
        output_of(*pip, "--no-build-isolation", "--no-deps", ROOT, env=env)


def test_cmake_install_serves_a_c_site(fed):
    prefix = fed.folder / "prefix"
    output_of("cmake", "--install", BUILD, "--prefix", prefix)
    library = next(prefix.rglob("libroundel.so"))
    declared = re.findall(
        r"ROUNDEL_API [^(]*\b(roundel_\w+)\(", (ROOT / "include/roundel.h").read_text()
    )
    assert sorted(exported(library)) == sorted(declared)

    env = os.environ | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = output_of("pkg-config", "--cflags", "--libs", "roundel", env=env).split()
    cache = (BUILD / "CMakeCache.txt").read_text()
    flags += [f"-fsanitize={kinds}" for kinds in re.findall(r"ROUNDEL_SANITIZE:\w+=(.+)", cache)]
    if not any(flag.startswith("-fsanitize") for flag in flags):
        check_help(prefix)
    output_of("cc", "-std=c11", Path(__file__).parent / "scripts/site.c", "-o", "site", *flags)
    fed.job(rounds=2, sites=2)
    words = [prefix / "bin/roundel", "run", "job.yaml", "--dir", "run", "--", "./site"]
    fed.start(*words, env={"LD_LIBRARY_PATH": str(library.parent)}).finish()
    assert load_file(fed.dir / "model.safetensors")["w"].tolist() == [2]
