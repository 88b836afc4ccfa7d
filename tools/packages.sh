# shellcheck shell=bash
# shellcheck disable=SC2034 # the other parts of ./dev read the lists
# What each command needs from the distribution, and how it gets there.
# PACKAGE:PROGRAM is satisfied by any PROGRAM on PATH, wherever it came from.

# Open MPI refuses to launch, even on one host, unless it finds an ssh client.
BUILD_PACKAGES=(
    gcc:cc libc6-dev cmake:cmake ninja-build:ninja pkg-config:pkg-config
    libopenmpi-dev openmpi-bin openssh-client:ssh
    libzmq3-dev libprotobuf-c-dev protobuf-c-compiler libzstd-dev libxxhash-dev libyajl-dev zlib1g-dev
    libncurses-dev libsqlite3-dev libmicrohttpd-dev libinih-dev
)
# To compile the tests. MPICH ranks below Open MPI in Debian's alternatives, so installing both
# leaves mpicc and mpirun as Open MPI's.
TEST_BUILD_PACKAGES=("${BUILD_PACKAGES[@]}" libcmocka-dev g++ gfortran mpich libmpich-dev)
INTEGRATION_PACKAGES=(
    python3-pytest python3-pytest-xdist python3-mpi4py python3-numpy
    iproute2 nftables tcsh lammps lammps-examples hpcc
    python3-jsonschema python3-zmq python3-venv python3-selenium chromium-driver:chromedriver fonts-dejavu-core
    prometheus:promtool tmux:tmux
)
DEPLOY_PACKAGES=(
    python3-pytest python3-venv python3-yaml git:git curl:curl iproute2 nftables
    slurmctld slurmd slurm-client munge prometheus systemd debootstrap buildah bubblewrap
)
LINT_PACKAGES=(clang-format:clang-format clang-tidy:clang-tidy shellcheck:shellcheck python3-venv)
FUZZ_PACKAGES=(clang:clang libclang-rt-dev python3-pytest)
PACKAGING_PACKAGES=(dpkg-dev:dpkg-shlibdeps file:file)
BENCH_PACKAGES=(python3 eztrace)

is_installed() {
    if [[ $1 == *:* ]]; then
        have "${1#*:}"
    else
        dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
    fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 "$@" </dev/null
}

# Installs those of its arguments that are missing. With none missing it needs neither root nor a
# network.
need_packages() {
    if ! have dpkg-query || ! have apt-get; then
        say "No apt here, so assuming the equivalents of: ${*%%:*}"
        return
    fi

    local entry missing=()
    for entry in "$@"; do
        is_installed "$entry" || missing+=("${entry%%:*}")
    done
    ((${#missing[@]} > 0)) || return 0

    local by_hand="apt-get install --no-install-recommends ${missing[*]}"
    if ! can_be_root || ! as_root true; then
        die "packages are missing and sudo is not available; as root, run: $by_hand"
    fi
    say "Installing ${missing[*]}"
    # One broken source fails the update, though the packages may well come from another.
    apt_get update || say "apt-get update failed; trying with the lists as they are"
    apt_get install --yes --no-install-recommends --no-remove "${missing[@]}" >/dev/null ||
        die "this failed (it needs a network, and on Ubuntu the universe section): $by_hand"
}
