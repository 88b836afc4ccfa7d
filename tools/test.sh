# shellcheck shell=bash
# The command `test`.

# GCC's sanitizers can crash at start-up on kernels with high ASLR entropy. Containers may forbid
# turning ASLR off, and then the command takes its chance.
without_aslr() {
    if setarch -R true 2>/dev/null; then
        setarch -R "$@"
    else
        "$@"
    fi
}

# check VARIANT COMMAND...: runs a test runner as that variant needs.
check() {
    if [[ $1 == plain ]]; then
        "${@:2}"
    else
        UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1} without_aslr "${@:2}"
    fi
}

# run_ctest VARIANT [ARG...]
run_ctest() {
    say "C tests in build/$1"
    check "$1" ctest --test-dir "build/$1" --output-on-failure --no-tests=error --timeout 300 \
        --parallel "$(cpu_count)" "${@:2}"
}

# run_pytest VARIANT [ARG...]
run_pytest() {
    mpirun_is_open_mpi ||
        die "the tests need Open MPI's mpirun first on PATH, not $(readlink -f "$(command -v mpirun)")"
    need_venv
    stage_variant "$1"
    say "Integration tests on build/$1/stage"
    RANKWATCH_BUILD=$ROOT/build/$1 RANKWATCH_PREFIX=$ROOT/build/$1/stage \
        check "$1" "$PYTHON" -m pytest "${@:2}"
}

# Most tests mostly wait for a launch, so several run at once.
run_quick_tests() {
    run_pytest "$1" -m "not (slow or pytorch or thorough)" \
        --numprocesses $(($(cpu_count) < 4 ? 3 : 6)) "${@:2}"
}

# With no ARGs, the tests that judge times or fill the cores run apart from the rest.
run_all_tests() {
    if (($#)); then
        run_pytest plain "$@"
    else
        run_quick_tests plain
        run_pytest plain -m "(slow or pytorch) and not thorough"
    fi
}

suite_unit() {
    build_variant plain
    run_ctest plain "$@"
}

suite_integration() {
    need_pytorch
    build_variant plain
    run_all_tests "$@"
}

suite_thorough() {
    need_pytorch
    build_variant plain
    run_pytest plain -m thorough "$@"
}

suite_asan() {
    build_variant asan
    run_ctest asan
    RANKWATCH_TEST_ASAN=$("${CC:-cc}" -print-file-name=libasan.so) \
        run_quick_tests asan "$@"
}

# The part of `asan` that takes a third of its time.
suite_readers() {
    build_variant asan reader_tests
    run_ctest asan -L reader
    say "A seeded run of each fuzz target"
    RANKWATCH_BUILD=$ROOT/build/asan RANKWATCH_PREFIX=$ROOT/build/plain/stage \
        RANKWATCH_TEST_ASAN=$("${CC:-cc}" -print-file-name=libasan.so) \
        check asan "$PYTHON" -m pytest --numprocesses 2 tests/integration/test_fuzz.py
}

suite_tsan() {
    build_variant tsan thread_tests
    run_ctest tsan -L thread "$@"
}

command_test() {
    case ${1:-} in
    gpu)
        suite_gpu "${@:2}"
        return
        ;;
    deploy) suite_deploy "${@:2}" ;;
    unit | tsan)
        need_packages "${TEST_BUILD_PACKAGES[@]}"
        "suite_$1" "${@:2}"
        ;;
    integration | asan | thorough)
        need_packages "${TEST_BUILD_PACKAGES[@]}" "${INTEGRATION_PACKAGES[@]}"
        "suite_$1" "${@:2}"
        ;;
    *)
        [[ $# -eq 0 || $1 == -* || -e ${1%%::*} ]] || usage_error "no suite or file is called '$1'"
        need_packages "${TEST_BUILD_PACKAGES[@]}" "${INTEGRATION_PACKAGES[@]}"
        need_pytorch
        local no_args=()
        suite_unit "${no_args[@]}"
        run_all_tests "$@"
        suite_readers
        suite_tsan "${no_args[@]}"
        ;;
    esac
    say "The tests passed"
}
