# shellcheck shell=bash
# The build variants, each in build/VARIANT, and the commands `build`, `install` and `package`.

# build_variant VARIANT [TARGET]
build_variant() {
    local variant=$1 target=${2:-all} tests=ON sanitize="" werror=OFF quick=OFF
    case $variant in
    release) tests=OFF ;;
    plain) ;;
    asan) sanitize=address,undefined ;;
    tsan) sanitize=thread ;;
    fuzz) sanitize=address,undefined,fuzzer-no-link ;;
    esac
    # Only in CI: a newer compiler's new warning must not stop a user's build.
    [[ ${CI:-} != true ]] || werror=ON
    [[ ${CI:-} != true || $variant == release ]] || quick=ON

    say "Building build/$variant"
    cmake -S . -B "build/$variant" -G Ninja --log-level=WARNING -DRANKWATCH_TESTS="$tests" \
        -DRANKWATCH_SANITIZE="$sanitize" -DRANKWATCH_WERROR="$werror" \
        -DRANKWATCH_QUICK="$quick" >/dev/null ||
        die "CMake could not configure build/$variant"
    cmake --build "build/$variant" --target "$target" --parallel "$(cpu_count)" ||
        die "the build in build/$variant failed"
}

# Installs VARIANT into build/VARIANT/stage, afresh, so that no stale file hides a missing rule.
stage_variant() {
    rm -rf "build/$1/stage"
    cmake --install "build/$1" --prefix "$ROOT/build/$1/stage" >/dev/null ||
        die "could not install into build/$1/stage"
}

command_build() {
    need_packages "${BUILD_PACKAGES[@]}"
    build_variant release
}

command_install() {
    [[ $# -le 1 && ${1:-} != -* ]] || usage_error "'install' takes only a prefix"
    local prefix=${1:-/usr/local}
    [[ $prefix == /* ]] || prefix=$CALLER_DIR/$prefix
    command_build

    # An earlier install through sudo leaves a manifest that only root could overwrite.
    rm -f build/release/install_manifest.txt
    local install=("$(command -v cmake)" --install build/release --prefix "$prefix")
    if mkdir -p "$prefix" 2>/dev/null && [[ -w $prefix ]]; then
        "${install[@]}"
    elif can_be_root; then
        as_root "${install[@]}"
    else
        false
    fi || die "could not install under $prefix; choose a prefix that you can write to"
    say "Installed $prefix/bin/rankwatch"
}

# Without dpkg it makes only the tarball.
command_package() {
    local generators=TGZ
    need_packages "${BUILD_PACKAGES[@]}" "${PACKAGING_PACKAGES[@]}"
    ! have dpkg-shlibdeps || generators="DEB;TGZ"
    build_variant release
    rm -rf build/package build/release/install_manifest.txt
    (umask 022 && cpack --config build/release/CPackConfig.cmake -G "$generators" -B build/package) ||
        die "CPack failed"
    rm -rf build/package/_CPack_Packages
    local file
    for file in build/package/*; do
        say "Made $ROOT/$file"
    done
}
