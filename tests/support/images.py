"""Container images without an engine: buildah makes them, and bubblewrap runs in them.

The base is a minimal Debian from debootstrap, so nothing comes from an image registry. It and the
layers are kept between runs.
"""

import json
import subprocess
import tempfile
from pathlib import Path

BASE = "localhost/base"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
BUILD_TIMEOUT_S = 3600


def check(*argv, **options):
    """Runs a long command, which must succeed, and gives its stdout."""
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=BUILD_TIMEOUT_S, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


class Images:
    def __init__(self, store: Path):
        self._buildah = ["buildah", f"--root={store}/layers", f"--runroot={store}/run"]

    def buildah(self, *argv):
        return check(*self._buildah, *argv).strip()

    def __enter__(self):
        if BASE not in self.buildah("images", "--format={{.Name}}").split():
            with tempfile.TemporaryDirectory() as root:
                Path(root).chmod(0o755)
                check("debootstrap", "--variant=minbase", "bookworm", root)
                # As in Debian's own images, a package starts no service.
                policy = Path(root, "usr/sbin/policy-rc.d")
                policy.write_text("#!/bin/sh\nexit 101\n")
                policy.chmod(0o755)
                empty = self.buildah("from", "scratch")
                self.buildah("add", empty, root, "/")
                self.buildah("commit", "--rm", empty, BASE)
        return self

    def __exit__(self, *_):
        self.buildah("rm", "--all")

    def build(self, name, dockerfile, context, *options):
        fixed = ["--layers", "--pull-never", "--isolation=chroot", f"--build-arg=BASE={BASE}"]
        self.buildah("build", *fixed, f"--file={dockerfile}", f"--tag={name}", *options, context)

    def container(self, image):
        return Container(self, self.buildah("from", "--pull-never", image))


class Container:
    """A writable copy of an image's files."""

    def __init__(self, images, name):
        self._images, self._name = images, name
        self.root = Path(images.buildah("mount", name))
        self.config = json.loads(images.buildah("inspect", name))["OCIv1"]["config"]

    def apt(self, *argv):
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-y", "--no-install-recommends"]
        self._images.buildah("run", "--isolation=chroot", self._name, "--", *apt, *argv)

    def command(self, *argv, user=0, variables=None, mounts=(), read_only=False, options=()):
        """The argv that runs `argv` as process 1. `mounts` are (source, target, read-only)."""
        words = ["bwrap", "--ro-bind" if read_only else "--bind", self.root, "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
        words += ["--ro-bind", "/sys", "/sys", "--unshare-pid", "--as-pid-1", "--unshare-ipc"]
        for source, target, fixed in mounts:
            point = self.root / str(target).lstrip("/")
            if Path(source).is_dir():
                point.mkdir(parents=True, exist_ok=True)
            else:
                point.touch()
            words += ["--ro-bind" if fixed else "--bind", source, target]
        words += ["--die-with-parent", "--clearenv", *options]
        for name, value in {"PATH": PATH, **(variables or {})}.items():
            words += ["--setenv", name, value]
        if user:
            words += ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
            words += ["--inh-caps=-all", "--bounding-set=-all"]
        return [str(word) for word in (*words, *argv)]
