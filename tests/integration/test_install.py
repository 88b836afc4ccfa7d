"""What an install has beside the programs: man pages, completion, package files, and pip's copy."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from product import PREFIX, RANKWATCH, ROOT, SANITIZED, call

PACKAGE = ROOT / "node-agent/python/rankwatch"

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized build is not shipped")


def succeed(*argv, **options):
    done = call(*argv, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text.replace("\\-", "-").replace("\\&", "")))


def commands():
    return re.findall(r"^  ([a-z]+) ", succeed(RANKWATCH, "--help"), re.MULTILINE)


def own_flags(command):
    lines = succeed(RANKWATCH, command, "--help")
    return set(re.findall(r"^  (?:-., |    )(--[a-z-]+)", lines, re.MULTILINE))


def complete(*lines):
    """What bash offers at the end of each line."""
    script = f"source {PREFIX}/share/bash-completion/completions/rankwatch\n"
    for line in lines:
        words = ["rankwatch", *re.sub("([=:])", r" \1 ", line).split()] + [""] * line.endswith(" ")
        quoted = " ".join(f"'{word}'" for word in words)
        script += f"COMP_WORDS=({quoted}); COMP_CWORD={len(words) - 1}; _rankwatch\n"
        script += 'echo "${COMPREPLY[*]}"\n'
    return [set(line.split()) for line in succeed("bash", "-c", script).splitlines()]


def test_man_pages_and_completion_have_each_flag_and_no_other(user):
    flags = {command: own_flags(command) for command in commands()}
    assert {"run", "serve", "health"} <= flags.keys()
    assert complete(*(f"{command} --" for command in flags)) == list(flags.values())
    known = set().union(*flags.values())
    for command, own in flags.items():
        page = (PREFIX / f"share/man/man1/rankwatch-{command}.1").read_text()
        prose, _, options = re.sub(r"\\f.", "", page).partition(".SH OPTIONS")
        assert own <= flags_in(options)
        assert flags_in(prose.partition(".SH EXAMPLES")[0]) <= known


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_man_pages_are_sound_roff(user):
    done = call("groff", "-man", "-Tutf8", "-ww", "-z", *PREFIX.glob("share/man/*/*"))
    assert (done.returncode, done.stderr) == (0, "")


def test_completion_knows_what_each_word_is(user):
    Path("folder").mkdir()
    Path("file").touch()
    expected = {
        "se": {"serve"},
        "diff --format ": {"text", "json"},
        "run --on-hang=a": {"abort"},
        "run --on-hang=": {"report", "abort"},
        "serve --state f": {"folder"},
        "serve --config f": {"file", "folder"},
        "serve --port ": set(),
        "serve --http=a:1 --tok": {"--token-file"},
        "report --format=json f": {"folder"},
        "run -o folder -- mpirun.openm": {"mpirun.openmpi"},
        "run mpirun --o": set(),
        "exec --insecure -- python fi": {"file"},
    }
    assert dict(zip(expected, complete(*expected), strict=True)) == expected


def test_builds_find_a_moved_install(user, tmp_path):
    for folder in ("include", "lib/pkgconfig", "lib/cmake"):
        shutil.copytree(PREFIX / folder, f"moved/{folder}")
    for library in PREFIX.glob("lib/librankwatch.so*"):
        shutil.copy(library, "moved/lib", follow_symlinks=False)
    Path("a.c").write_text(
        "#include <rankwatch/rankwatch.h>\nint main(void) { rankwatch_step_end(); }\n"
    )
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.10)\nproject(a C)\nfind_package(rankwatch 0.1 REQUIRED)\n"
        "add_executable(a a.c)\ntarget_link_libraries(a rankwatch::rankwatch)\n"
    )
    environment = {**os.environ, "PKG_CONFIG_PATH": str(tmp_path / "moved/lib/pkgconfig")}
    flags = succeed("pkg-config", "--cflags", "--libs", "rankwatch", env=environment)
    succeed("cc", "a.c", *flags.split())
    succeed("cmake", "-G", "Ninja", "-B", "b", f"-DCMAKE_PREFIX_PATH={tmp_path}/moved")
    succeed("cmake", "--build", "b")
    for program in ("./a.out", "b/a"):
        succeed(program)
        assert f"=> {tmp_path}/moved/" in succeed("ldd", program)


ANNOTATED = """
import sys
sys.path.insert(0, "site")
import rankwatch
with rankwatch.step():
    rankwatch.scalar("loss", 1.5)
print(rankwatch.__file__, rankwatch.step.__code__.co_filename)
"""


def assert_copy_is_harmless_and_gives_way(out):
    job = [sys.executable, "-I", "-B", "-c", ANNOTATED]
    assert all("site/rankwatch/" in path for path in succeed(*job).split())
    imported, used = succeed(RANKWATCH, "run", "-o", out, "--", *job).split()
    assert "site/rankwatch/" in imported
    assert used.startswith(f"{PREFIX}/")
    assert '"loss"' in (out / "report.json").read_text()


def test_a_copy_of_the_python_package_gives_way_to_the_install(out):
    shutil.copytree(PACKAGE, "site/rankwatch")
    assert_copy_is_harmless_and_gives_way(out)
    version = succeed(RANKWATCH, "--version").split()[1]
    assert f'\nversion = "{version}"' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.thorough
def test_pip_installs_the_whole_package_and_no_more(out):
    pytest.importorskip("setuptools", "64")
    pytest.importorskip("wheel")
    shutil.copytree(PACKAGE.parent, "checkout/node-agent/python")
    shutil.copy(ROOT / "pyproject.toml", "checkout")
    shutil.copytree(PREFIX / "lib", "checkout/build/lib")
    offline = ["--no-index", "--no-build-isolation", "--no-compile"]
    succeed(sys.executable, "-m", "pip", "install", *offline, "--target", "site", "./checkout")

    def files(folder):
        found = (path.relative_to(folder) for path in Path(folder).rglob("*.*"))
        return {path for path in found if path.suffix != ".pyc"}

    assert files("site/rankwatch") == files(PACKAGE)
    assert [path.name for path in Path("site").iterdir() if "dist-info" not in path.name] == [
        "rankwatch"
    ]
    assert_copy_is_harmless_and_gives_way(out)
