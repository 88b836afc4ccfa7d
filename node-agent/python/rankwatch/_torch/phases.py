"""Starts and ends the capture, and follows steps, data loading, backward, the optimizer and GC."""

from __future__ import annotations

import atexit
import errno
import gc
import os
import sys
import weakref
from threading import get_ident
from typing import Any

import torch

from .. import _api, _native
from .._native import lib
from . import gpus, gradients, guard, layers, origins, reading, replicas, state
from .guard import tracing

feature = guard.Feature("steps and phases")

# An optimizer that steps this often, while the one that ends steps does not, takes its place.
_TAKES_OVER = 8

_LOADING = state.phase(_native.KIND_DATA_LOADING, "data_loading")
_BACKWARD = state.phase(_native.KIND_BACKWARD, "backward")
_OPTIMIZER = state.phase(_native.KIND_OPTIMIZER, "optimizer")
_GC = state.phase(_native.KIND_GC, "gc")

_refused = False  # there is no capture in this process, and will be none
_made_optimizer = False
_has_optimizer = False  # that steps outside backward
_closer: Any = None  # a weak reference to the optimizer whose step ends the job's
_optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
# Each optimizer, with _version() at the end of backward.
_made: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()
_updates = 0  # optimizers' steps in this step
_backwards = 0  # since the last of those
_stepping: Any = None  # the outermost optimizer's frame, the depth before it, and if it is checked
_ticks_after_backward = 0
_loss_seen = False
_collection: Any = None

# Called at the end of backward, in the phase.
after_backward: list[Any] = []


def start(rank: int = 0, world_size: int = 0) -> bool:
    """Without a size, the launcher's variables say who this is."""
    global _refused
    result = lib.rw_recorder_start(rank, world_size)
    if result == -errno.EEXIST:
        _native.notice(
            "torch.distributed's calls are not captured, as it numbers the ranks otherwise than "
            "the launcher or MPI does."
        )
    _refused = result not in (0, -errno.EEXIST)
    if not _refused and state.thread is None:
        state.adopt_thread()
        gc.callbacks.append(_collected)
        atexit.register(_at_exit)
        os.register_at_fork(after_in_child=_stop)
    return bool(result == 0)


def _stop() -> None:
    global _refused
    _refused, state.thread, state.stack = True, None, None
    if _collected in gc.callbacks:
        gc.callbacks.remove(_collected)


@gradients.feature
def _collect() -> None:
    reading.collect()


@feature
def _at_exit() -> None:
    if state.thread is not None:
        error = getattr(sys, "last_value", None)  # which an uncaught exception sets
        if error is not None:
            _native.tell_error(error)
        _collect()
        gpus.look_at_memory(True)
        if error is None:
            lib.rw_mark(_native.OP_FINALIZE)
        _stop()


@feature
def _collected(when: str, _: Any) -> None:
    global _collection
    if when == "start":
        stack = lib.rw_stack_of_thread()
        _collection = stack, lib.rw_region_begin(stack, _GC, 0, 0)
    elif _collection is not None:
        lib.rw_regions_end(*_collection, 0, 0)
        _collection = None


@feature
def _begin_loading() -> Any:
    if state.thread != get_ident() or state.loading:
        return None
    state.loading = True
    return lib.rw_region_begin(state.stack, _LOADING, 0, 0)


@feature
def _end_loading(depth: int) -> None:
    state.loading = False
    lib.rw_regions_end(state.stack, depth, 0, 0)


@gradients.feature
def _note_loss(value: Any) -> None:
    if type(value) in (tuple, list) and value:
        value = value[0]
    tensor = reading.plain(value)
    if tensor is not None and tensor.numel() == 1:
        origins.loss(tensor)


@feature
def _scaling(scaler: Any, loss: Any) -> None:
    global _loss_seen
    if state.thread == get_ident() and not _loss_seen:
        _note_loss(loss)
    state.scaled, _loss_seen = bool(scaler.is_enabled()), True


@feature
def _begin_backward(tensors: Any) -> Any:
    global _loss_seen
    if state.in_backward or torch._C._len_torch_dispatch_stack():
        return None
    if state.thread is None and (_refused or not start()):
        return None
    if state.thread != get_ident():
        if layers.running():
            return None
        state.adopt_thread()
    if not _loss_seen:
        _note_loss(tensors)
    state.in_backward, _loss_seen = True, False
    gradients.backward_began()
    return lib.rw_region_begin(state.stack, _BACKWARD, 0, 0)


@feature
def _end_backward(depth: int) -> None:
    global _ticks_after_backward, _backwards
    state.in_backward = False
    layers.end_backward()
    for action in after_backward:
        action()
    lib.rw_regions_end(state.stack, depth, 0, 0)
    gradients.backward_ended()
    _backwards += 1
    for optimizer in list(_made) if layers.compiles else ():
        _made[optimizer] = _version(optimizer)
    _ticks_after_backward = lib.rw_step_call_ticks()
    if not _has_optimizer:
        _check(None, gradients.reduced)
        _end_step()


def _check(optimizer: Any, with_gradients: bool) -> None:
    global _updates
    communicated = gradients.reduced or lib.rw_step_call_ticks() > _ticks_after_backward
    repeat, _updates = _updates & 0xFF, _updates + 1
    gradients.report(repeat)
    replicas.check(optimizer, repeat, communicated, with_gradients)


def _end_step() -> None:
    global _updates
    _updates, state.scaled = 0, False
    _collect()
    gpus.look_at_memory(False)
    if not _api._own_steps:
        lib.rw_step_end()


def _updated(optimizer: Any) -> None:
    """Of optimizers that step one after the other, the last ends the job's step."""
    global _closer, _backwards
    new, closer = optimizer not in _optimizers, _closer and _closer()
    follows = new and closer is not None and not _backwards and _updates <= 1
    _optimizers.add(optimizer)
    _made[optimizer] = None
    _backwards = 0
    if closer is None or follows or _updates >= _TAKES_OVER:
        _closer, closer = weakref.ref(optimizer), optimizer
    if closer is optimizer and not follows:
        _end_step()


def _is_caller(frame: Any) -> bool:
    caller: Any = sys._getframe()
    while caller is not None and caller is not frame:
        caller = caller.f_back
    return caller is not None


# The frames from PyTorch's wrapper of step() to a hook's body.
_HOOK_DEPTH = 2


@feature
def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    global _stepping
    if state.thread != get_ident() or (_stepping is not None and _is_caller(_stepping[0])):
        return
    if state.in_backward:
        _count_backward_passes()
        return
    if _stepping is not None:  # its step raised
        lib.rw_regions_end(state.stack, _stepping[1], 0, 0)
    # With a closure, the gradients are still to come.
    checked = not any(map(callable, (*args[1:], kwargs.get("closure"))))
    if checked:
        _check(optimizer, True)
    depth = lib.rw_region_begin(state.stack, _OPTIMIZER, 0, 0)
    _stepping = sys._getframe(_HOOK_DEPTH), depth, checked


def _count_backward_passes() -> None:
    """An optimizer that runs inside backward steps once for each parameter."""
    global _has_optimizer
    _has_optimizer = False


@feature
def _after_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
    global _stepping
    if _stepping is None or _stepping[0] is not sys._getframe(_HOOK_DEPTH):
        return
    (_, depth, checked), _stepping = _stepping, None
    lib.rw_regions_end(state.stack, depth, 0, 0)
    if not checked:
        _check(optimizer, True)
    _updated(optimizer)


@feature
def _after_scaler_step(_scaler: Any, optimizer: Any) -> None:
    """A step that the scaler skips is still one of the job's."""
    if state.thread == get_ident() and _backwards and (not _closer or _closer() is optimizer):
        gradients.report(0)
        _updated(optimizer)


def _version(optimizer: Any) -> int | None:
    """Of a parameter that trains. An update changes it."""
    tensors = (tensor for group in optimizer.param_groups for tensor in group["params"])
    return next((tensor._version for tensor in tensors if tensor.requires_grad), None)


@feature
def _after_compiled() -> None:
    """A compiled optimizer calls no hook."""
    for optimizer, version in list(_made.items()) if _backwards and _stepping is None else ():
        if version is not None and _version(optimizer) != version:
            _check(optimizer, False)
            _updated(optimizer)


@feature
def _optimizer_made(optimizer: Any) -> None:
    global _has_optimizer, _made_optimizer, _closer
    # Some ranks may have made a trial pass, which must not put their steps ahead.
    if not _made_optimizer and not _api._own_steps:
        state.step.value = 0
    _has_optimizer, _made_optimizer, _closer = True, True, None
    _made[optimizer] = None


@replicas.feature
def _wrapped_in_ddp(wrapper: Any) -> None:
    replicas.parallel.add(wrapper)


def follow(owner: Any, name: str, after: Any, count: int) -> None:
    """Calls `after` with the first `count` arguments of each call that returns."""
    original = getattr(owner, name)

    def followed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not tracing():
            after(*(*args, *kwargs.values())[:count])
        return result

    guard.replace(owner, name, followed)


def _bracket(owner: Any, name: str, begin: Any, end: Any, count: int) -> None:
    """`begin` gets the first `count` arguments, and `end` what that returned, unless None."""
    original = getattr(owner, name)

    def bracketed(*args: Any, **kwargs: Any) -> Any:
        if tracing():
            return original(*args, **kwargs)
        depth = begin(*(*args, *kwargs.values())[:count])
        try:
            return original(*args, **kwargs)
        finally:
            if depth is not None:
                end(depth)

    guard.replace(owner, name, bracketed)


@feature
def install() -> None:
    loaders = torch.utils.data.dataloader
    _bracket(loaders.DataLoader, "__iter__", _begin_loading, _end_loading, 0)
    _bracket(loaders._BaseDataLoaderIter, "__next__", _begin_loading, _end_loading, 0)
    _bracket(torch.autograd, "backward", _begin_backward, _end_backward, 1)

    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_pre_hook(_before_step)
    optimizers.register_optimizer_step_post_hook(_after_step)
    follow(optimizers.Optimizer, "__init__", _optimizer_made, 1)
    layers.after_compiled.append(_after_compiled)
    follow(torch.nn.parallel.DistributedDataParallel, "__init__", _wrapped_in_ddp, 1)

    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    follow(scaler, "scale", _scaling, 2)
    follow(scaler, "step", _after_scaler_step, 2)
