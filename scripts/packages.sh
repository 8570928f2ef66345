# shellcheck shell=bash disable=SC2034
# What the scripts need. Each line is a Debian package and a command that succeeds if the machine
# has what the package brings, from whatever source.

build_packages=(
    "gcc                     command -v cc"
    "libc6-dev               has_header stdio.h"
    "cmake                   command -v cmake"
    "ninja-build             command -v ninja"
    "pkg-config              command -v pkg-config"
    "libcurl4-openssl-dev    pkg-config libcurl"
    "libjansson-dev          pkg-config jansson"
    "libjs-chart.js          has_chart_js"
    "libmicrohttpd-dev       pkg-config libmicrohttpd"
    "libmosquitto-dev        pkg-config libmosquitto"
    "libsqlite3-dev          pkg-config sqlite3"
    "libssl-dev              pkg-config libcrypto libssl"
    "libxxhash-dev           pkg-config libxxhash"
    "libyaml-dev             pkg-config yaml-0.1"
    "libzip-dev              pkg-config libzip"
    "zlib1g-dev              pkg-config zlib"
)

demo_packages=(
    "${build_packages[@]}"
    "dataset-fashion-mnist   test -d /usr/share/datasets/fashion-mnist"
)

python_packages=(
    "python3-dev             has_python_headers"
    "python3-venv            has_python_module ensurepip"
)

developer_packages=(
    "${build_packages[@]}"
    "${python_packages[@]}"
    "git                     command -v git"
    "libcmocka-dev           pkg-config cmocka"
)

test_packages=(
    "${demo_packages[@]}"
    "${developer_packages[@]}"
    "ccache                  command -v ccache"
    "chromium-headless-shell command -v chromium-headless-shell chromium"
    "fish                    command -v fish"
    "fortunes-min            test -f /usr/share/games/fortunes/riddles"
    "iproute2                command -v ip"
    "libfaketime             has_faketime"
    "man-db                  command -v mandb"
    "nftables                command -v nft"
    "openmpi-bin             command -v ompi_info"
    "openssl                 command -v openssl"
    "python3-sklearn         test -d /usr/lib/python3/dist-packages/sklearn/datasets/data"
    "tinyproxy-bin           command -v tinyproxy"
    "zsh                     command -v zsh"
)

# Installing these would start servers, so they are only unpacked, for the tests to start.
unpacked_test_packages=(nginx libnginx-mod-stream mosquitto)

lint_packages=(
    "${developer_packages[@]}"
    "clang-format-19         command -v clang-format-19"
    "clang-tidy-19           command -v clang-tidy-19"
    "shellcheck              command -v shellcheck"
)

fuzz_packages=(
    "${developer_packages[@]}"
    "clang-19                command -v clang-19"
    "libclang-rt-19-dev      has_libfuzzer"
    "llvm-19                 command -v llvm-symbolizer-19"
)

coverage_packages=(
    "gcovr                   command -v gcovr"
)

has_libfuzzer() {
    compgen -G "$(clang-19 -print-resource-dir)/lib/*/libclang_rt.fuzzer*.a"
}

has_chart_js() {
    test -f "${ROUNDEL_CHART_JS:-}" || test -d /usr/share/javascript/chart.js
}

has_header() {
    cc -E -include "$1" -x c /dev/null
}

has_faketime() {
    compgen -G '/usr/lib*/faketime/libfaketimeMT.so.1' ||
        compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1'
}

has_python_module() {
    python3 -c "import $1"
}

python_include() {
    python3 -c 'import sysconfig; print(sysconfig.get_path("include"))'
}

has_python_headers() {
    test -f "$(python_include)/Python.h"
}
