"""Starts the PyTorch capture once the job has imported torch, and tells of an exception that ends
an mpi4py job. Until then it imports nothing.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


class _AfterTorch:
    """A finder that finds nothing, and lends the real loader one more thing to do."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "mpi4py.MPI":
            _watch_exit()
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        for finder in later:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: Any) -> None:
        if isinstance(loader, type) or not hasattr(loader, "__dict__"):
            return
        if "exec_module" in vars(loader) or not hasattr(loader, "exec_module"):
            return

        def exec_module(module: Any) -> None:
            if module.__name__ != "torch":
                type(loader).exec_module(loader, module)
                return
            del loader.exec_module
            loader.exec_module(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                _watch_exit()  # as an import of mpi4py is no longer seen
                _capture()

        loader.exec_module = exec_module


def _load(name: str) -> Any:
    """A module of the package beside this file, whatever the job has done to sys.path."""
    from importlib import import_module, util
    from os import path

    if "rankwatch" not in sys.modules:
        file = path.join(path.dirname(__file__), "rankwatch", "__init__.py")
        spec = util.spec_from_file_location("rankwatch", file)
        assert spec and spec.loader
        sys.modules["rankwatch"] = package = util.module_from_spec(spec)
        spec.loader.exec_module(package)
    return import_module("rankwatch." + name)


def _capture() -> None:
    try:
        _load("_torch").install()
    except Exception:  # the job runs as usual, and the report says that it saw no rank
        return


def _at_exit() -> None:
    """mpi4py finalizes after an uncaught exception too, which would look like an orderly end."""
    error = getattr(sys, "last_value", None)
    if error is None or "mpi4py.MPI" not in sys.modules or hasattr(sys, "ps1"):
        return
    try:
        # Test runners and debuggers set it as well, for one that did not reach the top.
        if error.__traceback__.tb_frame.f_back is None:
            _load("_native").tell_error(error)
    except Exception:  # the report still has the exit status
        return


def _watch_exit() -> None:
    import atexit

    atexit.unregister(_at_exit)
    atexit.register(_at_exit)


sys.meta_path.insert(0, _AfterTorch())
