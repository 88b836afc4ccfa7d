# shellcheck shell=bash
# The command `lint`. Every linter runs, so that one pass shows all there is to fix.

readonly VENV=build/venv

# sources FIND-TEST...: the project's matching files, each ended by NUL. It asks find, not git, so
# that it sees new files and works in an unpacked archive.
sources() {
    find . \( -path ./build -o -name .git -o -name '.*_cache' -o -name __pycache__ \
        -o -name .venv -o -name rankwatch-out \) -prune -o -type f \( "$@" \) -printf '%P\0' | sort -z
}

shell_sources() {
    local file
    while IFS= read -r -d '' file; do
        if [[ $file == *.sh ]] || grep -qIE '^#!.*[/ ](ba|da)?sh( |$)' <(head -n 1 "$file"); then
            printf '%s\0' "$file"
        fi
    done < <(sources -name '*.sh' -o -name '*.sbatch' -o -name '*.in' -o ! -name '*.*')
}

# need_requirements FOLDER FILE: a Python environment with what FILE lists.
need_requirements() {
    cmp -s "$2" "$1/requirements.txt" && return
    say "Installing $2 into $1"
    "$PYTHON" -m venv --clear "$1" || die "could not make a Python environment in $1"
    "$1/bin/python" -m pip install --quiet --requirement "$2" || die "pip could not install $2"
    cp "$2" "$1/requirements.txt"
}

need_venv() {
    need_requirements "$VENV" tools/requirements.txt
}

lint_clang_format() {
    sources -name '*.[ch]' -o -name '*.cc' -o -name '*.cpp' -o -name '*.hpp' -o -name '*.cu' |
        xargs -0r clang-format --dry-run --Werror
}

# Leaves out the files that the build did, as for want of a CUDA toolkit.
built_sources() {
    local file
    while IFS= read -r -d '' file; do
        if grep -qF "/$file\"" build/plain/compile_commands.json; then
            printf '%s\0' "$file"
        fi
    done
}

# Headers are checked through the files that include them. The counts that are filtered out are of
# warnings in system headers.
lint_clang_tidy() {
    sources -name '*.c' -o -name '*.cc' -o -name '*.cpp' | built_sources |
        xargs -0r -n 1 -P "$(cpu_count)" clang-tidy --quiet -p build/plain \
            --extra-arg=-Wno-unknown-warning-option 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

lint_shellcheck() {
    shell_sources | xargs -0r shellcheck --external-sources
}

lint_ruff_check() {
    sources -name '*.py' | xargs -0r "$VENV/bin/ruff" check --quiet
}

lint_ruff_format() {
    sources -name '*.py' | xargs -0r "$VENV/bin/ruff" format --check --quiet
}

lint_mypy() {
    sources -name '*.py' ! -path './tests/*' | xargs -0r "$VENV/bin/mypy" --strict
}

command_lint() {
    need_packages "${TEST_BUILD_PACKAGES[@]}" "${LINT_PACKAGES[@]}"
    need_venv
    # clang-tidy needs the generated headers, as well as compile_commands.json.
    build_variant plain

    local linter failed=()
    for linter in clang_format shellcheck ruff_check ruff_format mypy clang_tidy; do
        say "Running ${linter//_/-}"
        "lint_$linter" || failed+=("${linter//_/-}")
    done
    ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
    say "Lint passed"
}
