"""A real terminal: a tmux server of its own, with one window."""

import contextlib
import shlex
import tempfile

from product import call, wait_until


class Terminal:
    """Runs a command, then prints `status N` and the terminal's modes if they have changed."""

    def __init__(self, *argv, columns=100, lines=24):
        self._folder = tempfile.TemporaryDirectory()  # a socket's path must be short
        command = shlex.join(str(word) for word in argv)
        script = f'modes=$(stty -g); {command}; s=$?; [ "$modes" = "$(stty -g)" ] || s=garbled; '
        script += 'echo "status $s"; read -r line'
        self._tmux("new-session", "-d", "-x", columns, "-y", lines, "sh", "-c", script)

    def _tmux(self, *words):
        done = call("tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._folder, contextlib.suppress(AssertionError):
            self._tmux("kill-server")

    def screen(self, styles=False):
        return self._tmux("capture-pane", "-p", *(["-e"] if styles else []))

    def shows(self, *texts):
        """Waits until all of them are on the screen, and returns that."""
        seen = [""]

        def look():
            seen[0] = self.screen()
            return all(text in seen[0] for text in texts)

        try:
            wait_until(look)
        except AssertionError:
            raise AssertionError(f"no {texts} in:\n{seen[0]}") from None
        return seen[0]

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def resize(self, columns, lines):
        self._tmux("resize-window", "-x", columns, "-y", lines)
