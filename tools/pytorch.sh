# shellcheck shell=bash
# The Python in which the tests and the benchmark run their PyTorch jobs. Nothing of rankwatch is
# installed into it: a user's environment has nothing of rankwatch either.

readonly PYTORCH_ENV=build/pytorch
readonly TORCH_VERSION=2.13.0 TRANSFORMERS_VERSION=5.17.0

install_pytorch_by_micromamba() {
    micromamba create --yes --quiet --no-pyc --prefix "$ROOT/$PYTORCH_ENV" \
        --override-channels --channel conda-forge python=3.12 "pytorch-cpu=$TORCH_VERSION" \
        "transformers=$TRANSFORMERS_VERSION" >/dev/null
}

install_pytorch_by_pip() {
    say "Unless pip is set up to find a CPU build, it brings several GB of CUDA libraries too;" \
        "micromamba on PATH, or a Python of your own in RANKWATCH_TEST_PYTHON, avoids that"
    need_packages python3-venv
    "$PYTHON" -m venv "$PYTORCH_ENV" &&
        "$PYTORCH_ENV/bin/python" -m pip install --quiet "torch==$TORCH_VERSION" \
            "transformers==$TRANSFORMERS_VERSION"
}

# Exports RANKWATCH_TEST_PYTHON as an absolute path. If the user has set it, nothing is installed.
need_pytorch() {
    local given=${RANKWATCH_TEST_PYTHON:-}
    if [[ -n $given ]]; then
        # Links stay unresolved: a venv's python is a link to one that lacks the venv's packages.
        [[ $given == /* || $given != */* ]] || given=$CALLER_DIR/$given
        have "$given" || die "RANKWATCH_TEST_PYTHON names no program: $given"
        RANKWATCH_TEST_PYTHON=$(command -v "$given")
        export RANKWATCH_TEST_PYTHON
        return
    fi

    # Written last, so that an interrupted install is made again.
    local stamp=$PYTORCH_ENV/versions.txt
    local versions="PyTorch $TORCH_VERSION and transformers $TRANSFORMERS_VERSION"
    if [[ ! -f $stamp || $(<"$stamp") != "$versions" ]]; then
        local installer=pip
        ! have micromamba || installer=micromamba
        say "Installing $versions into $PYTORCH_ENV, by $installer"
        rm -rf "$PYTORCH_ENV"
        "install_pytorch_by_$installer" ||
            die "$installer could not install $versions;" \
                "set RANKWATCH_TEST_PYTHON to a Python that has them"
        echo "$versions" >"$stamp"
    fi
    export RANKWATCH_TEST_PYTHON=$ROOT/$PYTORCH_ENV/bin/python
}

# Holistic Trace Analysis, which the benchmark of imports compares with.
readonly HTA_ENV=build/hta HTA_VERSION=0.5.0

need_hta() {
    local stamp=$HTA_ENV/version.txt
    [[ ! -f $stamp || $(<"$stamp") != "$HTA_VERSION" ]] || return 0
    need_packages python3-venv
    say "Installing Holistic Trace Analysis $HTA_VERSION into $HTA_ENV"
    "$PYTHON" -m venv --clear "$HTA_ENV" || die "could not make $HTA_ENV"
    # With pandas 3 it fails on large traces.
    "$HTA_ENV/bin/python" -m pip install --quiet "HolisticTraceAnalysis==$HTA_VERSION" "pandas<3" ||
        die "pip could not install Holistic Trace Analysis"
    echo "$HTA_VERSION" >"$stamp"
}
