# shellcheck shell=bash
# Shared by the scripts beside it, which source it from the repository's root.

source scripts/packages.sh

# Debian keeps tools such as nft off an ordinary user's path.
export PATH="$PATH:/usr/sbin:/sbin"

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) && return
    say "$output"
    die "This failed: $*"
}

# Prints those of the given lines of packages.sh whose check fails.
missing_lines() {
    local line words
    for line in "$@"; do
        read -ra words <<<"$line"
        "${words[@]:1}" &>/dev/null || printf '%s\n' "$line"
    done | sort -u
}

# Installs what is missing of the given lines of packages.sh, or else lists it and exits.
require_packages() {
    local missing names as_root=()
    mapfile -t missing < <(missing_lines "$@")
    ((${#missing[@]} > 0)) || return 0
    names=("${missing[@]%% *}")

    if ! command -v apt-get >/dev/null; then
        say "Install this system's counterparts of these Debian packages, then run this again."
        say "Beside each is the check that failed."
        die "$(printf '  %s\n' "${missing[@]}")"
    fi
    if ((EUID == 0)); then
        say "Installing: ${names[*]}"
    else
        local by_hand="apt-get update && apt-get install ${names[*]}"
        command -v sudo >/dev/null || die "Packages are missing. As root, run: $by_hand"
        say "Installing with sudo, which may ask for your password: ${names[*]}"
        sudo true || die "sudo was refused. As root, run: $by_hand"
        as_root=(sudo)
    fi

    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q
        -o DPkg::Lock::Timeout=300)
    local install=("${apt[@]}" install -y --no-install-recommends --no-remove "${names[@]}")
    if ! "${install[@]}" &>/dev/null </dev/null; then
        say "Updating the package lists, then installing"
        # One broken source fails the update, though the lists that matter may have arrived.
        ("${apt[@]}" update >/dev/null </dev/null) || true
        quietly "${install[@]}"
    fi

    hash -r
    mapfile -t missing < <(missing_lines "$@")
    if ((${#missing[@]} > 0)); then
        say "These packages are installed, yet their checks fail. Look for another copy on PATH."
        die "$(printf '  %s\n' "${missing[@]}")"
    fi
}

unpack() {
    local package as_root=()
    say "Unpacking into build-unpacked/: $*"
    rm -rf build-unpacked
    mkdir build-unpacked
    if ! (cd build-unpacked && apt-get -q download "$@") &>/dev/null </dev/null; then
        say "Updating the package lists, then unpacking"
        ((EUID == 0)) || as_root=(sudo)
        "${as_root[@]}" apt-get -q update >/dev/null </dev/null || true
        (cd build-unpacked && quietly apt-get -q download "$@")
    fi
    for package in build-unpacked/*.deb; do
        quietly dpkg-deb --extract "$package" build-unpacked
        dpkg-deb --field "$package" Depends >>build-unpacked/roundel-depends
        rm "$package"
    done
}

# Unpacks the named Debian packages into build-unpacked/, where there is apt, and installs the
# libraries that they need. The tests skip what needs a program that is neither there nor on PATH.
require_unpacked() {
    local stamp=build-unpacked/roundel-stamp libraries
    command -v apt-get >/dev/null || return 0
    if [[ ! -f $stamp || $(<"$stamp") != "$*" ]]; then
        unpack "$@"
        printf '%s\n' "$*" >"$stamp"
    fi
    mapfile -t libraries < <(tr , '\n' <build-unpacked/roundel-depends |
        sed -nE 's/^ *(lib[^ ]+).*/\1 dpkg-query --status \1/p')
    require_packages "${libraries[@]}"
}

# configure FOLDER [OPTION...]. A folder that is already configured keeps its generator.
configure() {
    local generator=()
    [[ -f $1/CMakeCache.txt ]] || generator=(-G Ninja)
    quietly cmake -S . -B "$1" "${generator[@]}" "${@:2}"
}

# build FOLDER [OPTION...]
build() {
    quietly cmake --build "$1" --parallel "$(nproc)" "${@:2}"
}

# Makes .venv match requirements-dev.txt, and puts it first on the path.
require_venv() {
    local stamp=.venv/roundel-stamp wanted
    wanted=$(pwd -P && python3 -VV && cat requirements-dev.txt)
    if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
        say "Installing requirements-dev.txt into .venv (PyTorch can be several GB)"
        # An environment survives neither a move nor another Python.
        if [[ ! -f $stamp || $(head -n 2 "$stamp") != "$(head -n 2 <<<"$wanted")" ]]; then
            quietly python3 -m venv --clear .venv
        fi
        quietly .venv/bin/python -m pip install --no-compile -r requirements-dev.txt
        # Compiles the part that is used, once, where the test workers would each do it.
        PYTHONDONTWRITEBYTECODE='' quietly .venv/bin/python -c \
            'import pytest, torch, lightning, matplotlib.pyplot, pandas, playwright.sync_api'
        printf '%s\n' "$wanted" >"$stamp"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}

# Installs all that the tests need, and any further lines of packages.sh.
# shellcheck disable=SC2120
require_test_tools() {
    require_packages "${python_packages[@]}"
    # Nothing passes through this pipe. It runs pip beside apt, such that Ctrl-C reaches both, both
    # are awaited, and the failure of either counts.
    require_venv | {
        require_packages "${test_packages[@]}" "$@"
        require_unpacked "${unpacked_test_packages[@]}"
    }
    require_venv # For the path.
}

# Builds build/, and installs the Python package into .venv.
build_and_install() {
    # pip has compiled little, and without a cache each import of PyTorch takes seconds longer.
    unset PYTHONDONTWRITEBYTECODE

    # The Python package is compiled as build/ is, and so gets its objects from ccache, provided that
    # both call the compiler by the same name.
    export CC=${CC:-cc} CCACHE_DEPEND=1
    local cached=-DCMAKE_C_COMPILER_LAUNCHER=ccache

    say "Building build/"
    configure build -DCMAKE_BUILD_TYPE=Release -DROUNDEL_TESTS=ON "$cached"
    build build --target all_but_unit_tests

    say "Installing the Python package into .venv"
    # An isolated build has new paths each time, and so would compile everything again.
    quietly python -m pip install --no-build-isolation --no-deps \
        --config-settings=build-dir=build-python --config-settings=cmake.args="$cached" .
}
