# shellcheck shell=bash
# The command `fuzz`.

readonly FUZZ_TARGETS=(wire ring journal profiler json_lines flight config)
readonly FUZZER=$ROOT/build/fuzz/tests/fuzz/fuzz

# fuzz_one TARGET SECONDS. The corpus stays in build/, so that the next run goes on from it.
fuzz_one() (
    local target=$1 corpus=$ROOT/build/fuzz/corpus/$1 scratch longest=200000
    case $target in
    config) longest=2000 ;;
    ring) longest=16000 ;;
    esac
    without_aslr "$PYTHON" tests/fuzz/seeds.py "$FUZZER" "$target" "$corpus" ||
        die "could not make the seeds of $target"
    scratch=$(mktemp -d) || die "could not make a temporary folder"
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit
    say "Fuzzing $target for $2 s"
    check fuzz "$FUZZER" --target="$target" "$corpus" -max_total_time="$2" -max_len=$longest \
        -timeout=60 -rss_limit_mb=3000 -mutate_depth=3 -entropic_scale_per_exec_time=1 \
        -close_fd_mask=2 -print_final_stats=1 -artifact_prefix="$ROOT/build/fuzz/$target-"
)

command_fuzz() {
    local targets=("${FUZZ_TARGETS[@]}") seconds=600 target failed=()
    if [[ $# -gt 0 && $1 != [0-9]* ]]; then
        [[ " ${FUZZ_TARGETS[*]} " == *" $1 "* ]] ||
            usage_error "no fuzz target is called '$1'; there are ${FUZZ_TARGETS[*]}"
        targets=("$1")
        shift
    fi
    seconds=${1:-$seconds}
    [[ $# -le 1 && $seconds =~ ^[1-9][0-9]*$ ]] ||
        usage_error "'fuzz' takes a target and a number of seconds"
    need_packages "${TEST_BUILD_PACKAGES[@]}" "${FUZZ_PACKAGES[@]}"
    # Tracing each comparison makes the analysis several times slower, and the mutators need none.
    CC=clang CFLAGS=-fno-sanitize-coverage=trace-cmp build_variant fuzz fuzz
    for target in "${targets[@]}"; do
        fuzz_one "$target" "$seconds" || failed+=("$target")
    done
    ((${#failed[@]} == 0)) ||
        die "fuzzing failed for: ${failed[*]}; the inputs are in build/fuzz/, named after them"
    say "Fuzzing found nothing"
}
