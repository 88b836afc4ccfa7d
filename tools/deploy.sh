# shellcheck shell=bash
# The suite `test deploy`.

readonly DEPLOY_VENV=build/deploy/venv

suite_deploy() {
    ((EUID == 0)) || die "this suite needs root, to make its hosts and containers"
    need_packages "${TEST_BUILD_PACKAGES[@]}" "${DEPLOY_PACKAGES[@]}"
    need_requirements "$DEPLOY_VENV" tests/deploy/requirements.txt
    need_pytorch
    build_variant plain
    PATH=$PATH:/usr/sbin:$ROOT/$DEPLOY_VENV/bin run_pytest plain \
        -o "testpaths=tests/deploy tests/integration/test_deploy_files.py" "$@"
}
