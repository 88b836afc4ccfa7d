"""Records torch.distributed's calls, those that DDP makes from C++ too.

Every call goes through an operator of the dispatcher. Ours is put just above the backend's kernel,
which it leaves in place. An operator only starts the work; the waits are wrapped apart. No code of
ours runs in a backend's threads, where taking the GIL could hang or abort the job at its exit.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any, NamedTuple

import torch

from .. import _native
from .._native import lib
from . import gpus, gradients, groups, guard, layers, phases, state

feature = guard.Feature("torch.distributed's calls")

# proto/event.h
_CALL, _START, _FINISH = 1, 2, 3
_UNNUMBERED, _BACKGROUND, _BLOCKING, _ENQUEUED, _FAILED = 2, 8, 16, 32, 256
_OTHER, _SEND, _RECV, _BARRIER, _BCAST, _REDUCE, _ALLREDUCE = 3, 4, 5, 6, 7, 8, 9
_GATHER, _SCATTER, _ALLGATHER, _ALLTOALL, _ALLTOALLV, _REDUCE_SCATTER = 10, 12, 14, 16, 17, 19

# Each operator's operation, and the argument whose tensors give its size.
_OPERATORS = {
    "allreduce_": (_ALLREDUCE, 0),
    "allreduce_coalesced_": (_ALLREDUCE, 0),
    "broadcast_": (_BCAST, 0),
    "reduce_": (_REDUCE, 0),
    "allgather_": (_ALLGATHER, 1),
    "_allgather_base_": (_ALLGATHER, 1),
    "allgather_coalesced_": (_ALLGATHER, 1),
    "allgather_into_tensor_coalesced_": (_ALLGATHER, 1),
    "reduce_scatter_": (_REDUCE_SCATTER, 0),
    "_reduce_scatter_base_": (_REDUCE_SCATTER, 0),
    "reduce_scatter_tensor_coalesced_": (_REDUCE_SCATTER, 0),
    "gather_": (_GATHER, 1),
    "scatter_": (_SCATTER, 0),
    "alltoall_": (_ALLTOALLV, 1),
    "alltoall_base_": (_ALLTOALL, 1),
    "barrier": (_BARRIER, 0),
    "monitored_barrier_": (_BARRIER, 0),
    "send": (_SEND, 0),
    "recv_": (_RECV, 0),
    "recv_any_source_": (_RECV, 0),
}

# Past this many unfinished operations, the oldest is let go, and its tensors with it.
_MAX_PENDING = 1024


_STARTED = bytes(_native.Event(peer=-1, flags=_BACKGROUND | _UNNUMBERED, kind=_START))


class _Operator(NamedTuple):
    op: int
    sized: int
    places: dict[str, int]  # of its arguments

    def argument(self, args: Any, name: str, default: Any = None) -> Any:
        place = self.places.get(name, len(args))
        return args[place] if place < len(args) else default


class _Started(NamedTuple):
    work: Any
    event: Any
    group: state.Group | None


_on = False  # there is a default group, and it numbers the ranks as we do
_library: Any = None
_pending: dict[int, _Started] = {}  # by id() of the work
_waiting: set[int] = set()  # threads
_mixed_wait = _native.MixedWait()
_mixed_wait_open = False
_watched_task = -1
_last_start = 0  # when the latest operation had been started


def _size(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return int(value.nbytes) if value.layout is torch.strided else 0
    return sum(map(_size, value))


def _number_message(event: Any, group: state.Group, peer: int) -> None:
    event.peer = group.ranks[peer]
    key = event.op, event.peer, event.tag
    event.seq = group.messages.get(key, 0)
    group.messages[key] = event.seq + 1
    event.flags &= ~_UNNUMBERED


def _describe(operator: _Operator, args: Any, group: state.Group | None) -> Any:
    event = _native.Event.from_buffer_copy(_STARTED)
    event.op = operator.op
    if operator.op != _BARRIER:
        event.bytes = _size(args[operator.sized])
    if operator.op == _ALLTOALL and operator.argument(args, "input_split_sizes"):
        event.op = _ALLTOALLV
    if group is None:
        event.op = _OTHER
    elif operator.op in (_SEND, _RECV):
        event.group, event.tag = group.index, operator.argument(args, "tag")
        peer = operator.argument(args, "dst" if operator.op == _SEND else "src")
        if peer is not None and 0 <= peer < len(group.ranks):
            _number_message(event, group, peer)
    else:
        event.group, event.seq = group.index, group.collectives
        group.collectives += 1
        event.flags = _BACKGROUND | (0 if operator.argument(args, "async_op", True) else _BLOCKING)
    return event


def _carries_local_gradient(op: int) -> bool:
    """Tensor parallelism also reduces during backward, but not the parameters' gradients."""
    if op == _ALLREDUCE:
        node = torch._C._current_autograd_node()
        return node is not None and node.name().endswith("AccumulateGrad")
    frame: Any = sys._getframe()
    for _ in range(12):
        if frame is None or "fsdp" in frame.f_globals.get("__name__", ""):
            return frame is not None
        frame = frame.f_back
    return False


@feature
def _begin(operator: _Operator, args: Any) -> Any:
    if not _on or state.thread is None:
        return None
    first = args[operator.sized]
    while isinstance(first, list) and first:
        first = first[0]
    process_group = torch.distributed.ProcessGroup.unbox(operator.argument(args, "process_group"))
    is_tensor = isinstance(first, torch.Tensor)
    group = groups.find(process_group)
    if (is_tensor and first.is_meta) or (group is not None and group.through_mpi):
        return None
    if _pending and not state.in_backward:
        _finish_completed(lib.rw_call_enter(_native.Event(kind=_FINISH, op=_OTHER)))
    elif state.in_backward and group is not None and operator.op in (_ALLREDUCE, _REDUCE_SCATTER):
        local = first if operator.op == _ALLREDUCE else args[1]
        if _carries_local_gradient(operator.op):
            gradients.before_reduce(local, group)
    event = _describe(operator, args, group)
    if is_tensor and not first.is_cpu:
        event.kind, event.flags = _CALL, event.flags & ~_BACKGROUND | _ENQUEUED
    return event, group, lib.rw_call_enter(event)


@feature
def _end(call: Any, result: Any) -> None:
    global _watched_task, _last_start
    event, group, begin = call
    through_nccl = event.flags & _ENQUEUED and group is not None and group.through_nccl
    if through_nccl and gpus.nccl_records(len(group.ranks), event.op == _BCAST):
        lib.rw_call_omit(begin)
        return
    boxed = result[-1] if isinstance(result, tuple) else result
    work = None
    if event.kind == _START and boxed is not None:
        work = torch.distributed.Work.unbox(boxed)
    if work is None:
        event.kind = _CALL
    _last_start = lib.rw_call_record(event, begin, 0)
    lib.rw_call_leave()
    if work is None:
        return
    event.kind, event.posted = _FINISH, begin if event.flags & _UNNUMBERED else 0
    if len(_pending) >= _MAX_PENDING:
        _pending.pop(next(iter(_pending)), None)
    _pending[id(work)] = _Started(work, event, group)

    task = torch._C._current_graph_task_id()
    if state.in_backward and task not in (-1, _watched_task) and not event.flags & _BLOCKING:
        _watched_task = task
        torch.autograd.Variable._execution_engine.queue_callback(_backward_computed)


def _has_failed(work: Any) -> bool:
    try:
        work.get_future().value()
    except RuntimeError as error:
        return "not implemented" not in str(error)
    return False


def _is_over(work: Any, by_future: bool) -> bool:
    """Gloo completes the future first, so one who waited for that can be ahead of the work."""
    if work.is_completed():
        return True
    try:
        return by_future and bool(work.get_future().done())
    except RuntimeError:
        return False


def _take_completed(waited: Any = None, failed: Any = None, by_future: bool = False) -> list[Any]:
    """The events of the operations that are over. A backend knows that of no message."""
    events, raising = [], sys.exc_info()[0] is not None
    for key, started in list(_pending.items()):
        event = started.event
        over = started.work is waited or (
            event.op not in (_SEND, _RECV) and _is_over(started.work, by_future)
        )
        if over and _pending.pop(key, None) is not None:
            if started.work is failed or (
                raising and event.op not in (_SEND, _RECV) and _has_failed(started.work)
            ):
                event.flags |= _FAILED | _UNNUMBERED
            elif event.op == _RECV and event.flags & _UNNUMBERED and started.group is not None:
                _number_message(event, started.group, started.work._source_rank())
            events.append(event)
    return events


def _finish_completed(begin: int, waited: Any = None, failed: Any = None) -> None:
    end = 0
    for event in _take_completed(waited, failed):
        end = lib.rw_call_record(event, begin, end)
    lib.rw_call_leave()


@feature
def _begin_wait(work: Any) -> Any:
    """`work` is None if it is not known what the wait is for."""
    global _mixed_wait_open
    if not _pending or get_ident() in _waiting:
        return None
    started = _pending.get(id(work)) if work is not None else next(iter(_pending.values()), None)
    if started is None:
        return None
    _waiting.add(get_ident())
    _mixed_wait_open = False
    return lib.rw_call_enter(started.event)


@feature
def _end_wait(begin: int, work: Any, succeeded: bool) -> None:
    _waiting.discard(get_ident())
    if not succeeded and work is None:
        lib.rw_call_record(_native.Event(peer=-1, kind=_CALL, op=_OTHER, flags=_FAILED), begin, 0)
    _finish_completed(begin, work, None if succeeded else work)


@feature
def _backward_computed() -> None:
    """DDP's own callback comes next: it waits for each bucket, and copies it out."""
    global _mixed_wait_open
    started = next(reversed(_pending.values()), None)
    if started is not None and state.thread == get_ident():
        layers.end_backward()
        _mixed_wait_open = True
        lib.rw_mixed_wait_enter(_mixed_wait, started.event)


@feature
def _end_mixed_wait() -> None:
    global _mixed_wait_open
    if not _mixed_wait_open:
        return
    _mixed_wait_open = False
    events = _take_completed(by_future=True)
    if events:
        last_share = events[-1].bytes / max(1, sum(event.bytes for event in events))
        lib.rw_mixed_wait_record(_mixed_wait, events[0], last_share)
    for event in events[1:]:
        lib.rw_call_record(event, 0, _mixed_wait.end)
    lib.rw_call_leave()


@feature
def _after_native_waits() -> None:
    """For a C++ function that starts operations and waits for them."""
    if _pending and _last_start:
        _finish_completed(_last_start)


@feature
def _default_group_changed(process_group: Any) -> None:
    global _on
    was_on, _on = _on, False
    _pending.clear()
    if process_group is None:
        if was_on:
            lib.rw_mark(_native.OP_FINALIZE)
    elif hasattr(process_group, "size") and process_group.name() != "fake":
        again = state.thread is not None
        groups.forget()
        gradients.forget()
        _on = phases.start(process_group.rank(), process_group.size())
        if _on and again:
            lib.rw_mark(_native.OP_INIT)
        if _on and _library is None:
            _register_kernels()


def _kernel(name: str, below: Any) -> Callable[..., Any]:
    overload = getattr(torch.ops.c10d, name).default
    places = {argument.name: at for at, argument in enumerate(overload._schema.arguments)}
    operator, redispatch = _Operator(*_OPERATORS[name], places), overload._handle.redispatch_boxed

    @guard.exempt
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        call, result = _begin(operator, args), None
        try:
            result = redispatch(keys & below, *args, **kwargs)
            return result
        finally:
            if call is not None:
                _end(call, result)

    return kernel


def _waiting_for(original: Callable[..., Any], knows_work: bool) -> Callable[..., Any]:
    # pybind11 tells a Python override's call of its base by this name and first argument.
    @guard.exempt
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if guard.tracing():
            return original(self, *args, **kwargs)
        work = self if knows_work else None
        begin, succeeded = _begin_wait(work), False
        try:
            result = original(self, *args, **kwargs)
            succeeded = True
            return result
        finally:
            if begin is not None:
                _end_wait(begin, work, succeeded)

    return wait


def _register_kernels() -> None:
    global _library
    _library = []
    if "with_keyset" not in inspect.signature(torch.library.Library.impl).parameters:
        _native.notice(
            f"PyTorch {torch.__version__} does not show torch.distributed's calls; that takes 2.4."
        )
        return
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    operators = torch.library.Library("c10d", "IMPL")
    functional = torch.library.Library("_c10d_functional", "IMPL")
    _library += [operators, functional]
    for name in _OPERATORS:
        if hasattr(torch.ops.c10d, name):
            operators.impl(name, _kernel(name, below), "BackendSelect", with_keyset=True)

    redispatch = torch.ops._c10d_functional.wait_tensor.default._handle.redispatch_boxed

    @guard.exempt
    def wait_tensor(keys: Any, tensor: Any) -> Any:
        return redispatch(keys & below, tensor)

    functional.impl(
        "wait_tensor", _waiting_for(wait_tensor, False), "BackendSelect", with_keyset=True
    )
    guard.replace(torch.distributed.Work, "wait", _waiting_for(torch.distributed.Work.wait, True))
    guard.replace(torch._C.Future, "wait", _waiting_for(torch._C.Future.wait, False))
    phases.after_backward.append(_end_mixed_wait)
    phases.follow(torch.distributed, "_broadcast_coalesced", _after_native_waits, 0)


@feature
def install() -> None:
    if torch.distributed.is_available():
        module = torch.distributed.distributed_c10d
        phases.follow(module, "_update_default_pg", _default_group_changed, 1)
