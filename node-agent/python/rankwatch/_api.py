"""The public names, which the package passes on."""

from __future__ import annotations

import ctypes
import enum
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, SupportsFloat, TypeVar, cast, overload

from . import _native
from ._native import lib as _lib

__all__ = [
    "ALONE",
    "WORLD",
    "Collective",
    "Kind",
    "Role",
    "Span",
    "Totals",
    "collective",
    "group",
    "layer",
    "operation",
    "phase",
    "region",
    "scalar",
    "snapshot",
    "start",
    "step",
    "step_begin",
    "step_end",
    "stop",
    "tensor",
]

_Function = TypeVar("_Function", bound="Callable[..., Any]")

ALONE = 0
WORLD = 1


class Kind(enum.IntEnum):
    FUNCTION = 0
    OPERATION = 1
    LAYER = 2
    ATTENTION = 3
    FEED_FORWARD = 4
    DATA_LOADING = 5
    FORWARD = 6
    BACKWARD = 7
    OPTIMIZER = 8
    GC = 9


class Role(enum.IntEnum):
    TENSOR = 0
    PARAMETER = 1
    GRADIENT = 2
    LOCAL_GRADIENT = 3
    SCALED_GRADIENT = 4
    SCALED_LOCAL_GRADIENT = 5


class Collective(enum.IntEnum):
    BARRIER = 0
    ALLREDUCE = 1
    ALLGATHER = 2
    REDUCE_SCATTER = 3
    ALLTOALL = 4
    BROADCAST = 5
    REDUCE = 6
    GATHER = 7
    SCATTER = 8


class Totals(NamedTuple):
    """This process so far."""

    rank: int
    world_size: int
    steps: int
    tokens: int
    regions: int
    tensors: int
    dropped_events: int
    heap_bytes: int
    peak_resident_bytes: int
    elapsed_s: float
    last_step_s: float


def _never() -> bool:
    return False


# The PyTorch capture replaces this, so that torch.compile traces no annotation.
_tracing: Callable[[], bool] = _never

# Once the job marks its own steps, the optimizer's no longer count.
_own_steps = False


def _on() -> bool:
    return not _tracing() and _lib is not None


# Told once each: a message may hold a value that differs in every step.
_failures: set[tuple[object, type]] = set()


def _perform(action: Callable[..., Any], *arguments: Any) -> Any:
    """A wrong argument costs its annotation, and never the job."""
    try:
        return action(*arguments)
    except Exception as error:
        if (action, type(error)) not in _failures:
            _failures.add((action, type(error)))
            _native.notice(f"An annotation was not recorded: {type(error).__name__}: {error}.")
        return None


def _counts(*figures: float) -> list[int]:
    """ctypes refuses 2e9, and makes -1 a huge number."""
    return [int(figure) if figure > 0 else 0 for figure in figures]


class Span:
    """A stretch to record: use it in `with`, or as a function's decorator."""

    def __init__(self, begin: Callable[..., None], end: Callable[[], None], *details: Any) -> None:
        self._begin, self._end, self._details = begin, end, details

    def __enter__(self) -> None:
        if _on():
            _perform(self._begin, *self._details)

    def __exit__(self, *_: object) -> None:
        if _on():
            self._end()

    def __call__(self, function: _Function) -> _Function:
        if _lib is None:
            return function

        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast("_Function", recorded)


class _Unnamed(Span):
    """As a decorator, it takes its function's name."""

    def __call__(self, function: _Function) -> _Function:
        name = getattr(function, "__qualname__", type(function).__name__)
        return region(name)(function)


def start(
    *,
    rank: int = 0,
    world_size: int = 0,
    sample_every: int = 0,
    tensors: str = "",
    history: int = 0,
) -> bool:
    """Optional; also resumes after stop(). Returns whether this process is being recorded."""
    return _on() and bool(_perform(_start, rank, world_size, sample_every, history, tensors))


def _start(rank: int, world_size: int, sample_every: int, history: int, tensors: str) -> Any:
    size = ctypes.sizeof(_native.Options)
    return _lib.rankwatch_do_start(
        _native.Options(size, rank, world_size, sample_every, history, _native.text(tensors))
    )


def stop() -> None:
    """Leaves this rank's time out of the report from here on."""
    if _on():
        _lib.rankwatch_do_stop()


def snapshot() -> Totals | None:
    """None if this process is not being recorded."""
    totals = _native.Totals(ctypes.sizeof(_native.Totals))
    if not _on() or not _lib.rankwatch_do_snapshot(totals):
        return None
    return Totals(*(getattr(totals, field) for field in Totals._fields))


def step_begin(batch_size: int = 0, sequence_length: int = 0, tokens: int = 0) -> None:
    """The figures are this rank's. Ends a step that is still open."""
    global _own_steps
    if _on():
        _own_steps = True
        _perform(_begin_step, batch_size, sequence_length, tokens)


def _begin_step(*figures: int) -> None:
    counts = [0, 0, 0]  # the step counts all the same, as it does on the other ranks
    try:
        counts = _counts(*figures)
    finally:
        _lib.rankwatch_do_step_begin(*counts)


def step_end() -> None:
    global _own_steps
    if _on():
        _own_steps = True
        _lib.rankwatch_do_step_end()


def step(batch_size: int = 0, sequence_length: int = 0, tokens: int = 0) -> Span:
    return Span(step_begin, step_end, batch_size, sequence_length, tokens)


def _begin_region(
    kind: Kind, name: str | None, type_name: str, shape: Sequence[int], *figures: float
) -> None:
    region = None  # which still opens one, for its end to close
    try:
        region = _native.Region(
            ctypes.sizeof(_native.Region),
            kind,
            len(shape),
            (ctypes.c_int64 * len(shape))(*shape) if len(shape) else None,
            None if name is None else _native.text(name),
            _native.text(type_name),
            *_counts(*figures),
        )
    finally:
        _lib.rankwatch_do_begin(region)


def _end_region() -> None:
    _lib.rankwatch_do_end()


@overload
def region(name: str | None = None, kind: Kind = Kind.FUNCTION) -> Span: ...
@overload
def region(name: _Function) -> _Function: ...
def region(name: Any = None, kind: Kind = Kind.FUNCTION) -> Any:
    """A function or any other stretch. As a decorator it needs no name, and no parentheses."""
    if callable(name):
        return region()(name)
    span = _Unnamed if name is None and kind == Kind.FUNCTION else Span
    return span(_begin_region, _end_region, kind, name, "", ())


def phase(kind: Kind) -> Span:
    """A phase of the step, from DATA_LOADING to GC."""
    return Span(_begin_region, _end_region, kind, None, "", ())


def layer(
    name: str,
    kind: Kind = Kind.LAYER,
    *,
    type: str = "",
    parameters: int = 0,
    parameter_bytes: int = 0,
    output_bytes: int = 0,
    flops: float = 0,
) -> Span:
    figures = parameters, parameter_bytes, output_bytes, flops
    return Span(_begin_region, _end_region, kind, name, type, (), *figures)


def operation(name: str, shape: Sequence[int] = (), *, bytes: int = 0, flops: float = 0) -> Span:
    return Span(_begin_region, _end_region, Kind.OPERATION, name, "", shape, 0, 0, bytes, flops)


def group(name: str, ranks: Iterable[int]) -> int:
    """Each member gives the same name and world ranks. A rank that is no member gets ALONE."""
    return (_perform(_group, name, ranks) or ALONE) if _on() else ALONE


def _group(name: str, ranks: Iterable[int]) -> Any:
    members = list(ranks)
    array = (ctypes.c_int32 * len(members))(*members)
    return _lib.rankwatch_do_group(_native.text(name), array, len(members))


def _begin_collective(kind: Collective, members: int, size: int, root: int | None) -> None:
    # It is counted in its group whatever else is wrong, as the other members count it.
    details = ctypes.c_uint32(ALONE), ctypes.c_uint64(0), ctypes.c_int32(-1)
    operation = ctypes.c_uint32(-1)
    try:
        details[0].value = members
        operation.value = kind
        details[1].value = _counts(size)[0]
        details[2].value = -1 if root is None else root
    finally:
        _lib.rankwatch_do_rooted_begin(operation, *details)


def _end_collective() -> None:
    _lib.rankwatch_do_collective_end()


def collective(
    kind: Collective, group: int = WORLD, bytes: int = 0, *, root: int | None = None
) -> Span:
    """A blocking collective of your own transport. A group's members make them in one order.

    `root` is the world rank of a broadcast's, reduce's, gather's or scatter's root.
    """
    return Span(_begin_collective, _end_collective, kind, group, bytes, root)


def tensor(name: str, value: Any, role: Role = Role.TENSOR, group: int = ALONE) -> None:
    """Summarises a torch tensor on any device, or a buffer of floats such as a numpy array.

    It is compared with other ranks' only if `group` is given.
    """
    if _on():
        _perform(_tensor, name, value, role, group)


def _is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _tensor(name: str, value: Any, role: Role, members: int) -> None:
    if _is_torch(value):
        from ._torch import reading

        reading.annotate(_native.text(name), value, role, members)
    else:
        _buffer(_native.text(name), value, role, members)


def _buffer(name: bytes, value: Any, role: Role, members: int) -> None:
    with memoryview(value) as view:
        dtype = {"f": 0, "e": 2, "d": 3}.get(view.format.lstrip("@=<"))
        if dtype is None:
            raise TypeError("a tensor must hold floats of 16, 32 or 64 bits")
        data: Any = None
        if view.c_contiguous and not view.readonly and view.nbytes:
            data = ctypes.addressof(ctypes.c_char.from_buffer(value))
        if data is None or data % view.itemsize:
            data = view.tobytes()
        _lib.rankwatch_do_tensor(name, role, members, data, view.nbytes // view.itemsize, dtype)


def scalar(name: str, value: SupportsFloat) -> None:
    """The one called "loss" is also checked for spikes and NaN."""
    if _on():
        _perform(_scalar, name, value)


def _scalar(name: str, value: SupportsFloat) -> None:
    if _is_torch(value):
        from ._torch import reading

        reading.annotate_scalar(_native.text(name), value)
    else:
        _lib.rankwatch_do_scalar(_native.text(name), float(value))
