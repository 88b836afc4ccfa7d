"""Captures an unedited PyTorch job. docs/pytorch.md says what is wrapped, and why."""

from __future__ import annotations

from .. import _api, _native

# Older versions lack the optimizer's hooks and the numbers of autograd's nodes.
_OLDEST = (2, 1)


def install() -> None:
    import torch

    if _native.lib is None:
        return
    try:
        if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST:
            _native.notice(f"PyTorch {torch.__version__} is not captured; that takes 2.1 or later.")
            return

        from . import collectives, guard, layers, phases, profilers
    except Exception as error:
        _native.notice(f"PyTorch is not captured: {type(error).__name__}: {error}.")
        return
    _api._tracing = guard.tracing
    phases.install()
    layers.install()
    collectives.install()
    profilers.install()
