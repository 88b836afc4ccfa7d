"""librankwatch through ctypes. It mirrors the public header, and parts of core's own.

Calls keep the GIL: they are short, and no other thread can free a tensor that is being read.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_void_p
from ctypes import c_int32 as i32
from ctypes import c_int64 as i64
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from typing import Any

# proto/annotation.h
KIND_LAYER, KIND_ATTENTION, KIND_FEED_FORWARD = 2, 3, 4
KIND_DATA_LOADING, KIND_FORWARD, KIND_BACKWARD, KIND_OPTIMIZER, KIND_GC = 5, 6, 7, 8, 9
KIND_POOL = 15
SAMPLED, COMPILED = 1, 2
PARAMETER, GRADIENT, LOCAL_GRADIENT, SCALAR, INPUT, OUTPUT = 1, 2, 3, 4, 5, 6
WHOLE, PARTIAL, SCALED, PRESUMED, RECEIVED = 1, 2, 4, 8, 16

# proto/event.h
OP_INIT, OP_FINALIZE = 1, 2
NOTICE_REDUCED = 3


def _structure(name: str, *groups: tuple[Any, str]) -> Any:
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


Options = _structure(
    "Options",
    (c_size_t, "size"),
    (i32, "rank world_size"),
    (u32, "sample_every history"),
    (c_char_p, "tensors"),
)
Totals = _structure(
    "Totals",
    (c_size_t, "size"),
    (i32, "rank world_size"),
    (u64, "steps tokens regions tensors dropped_events heap_bytes peak_resident_bytes"),
    (c_double, "elapsed_s last_step_s"),
)
Region = _structure(
    "Region",
    (c_size_t, "size"),
    (u32, "kind dimensions"),
    (ctypes.POINTER(i64), "shape"),
    (c_char_p, "name type"),
    (u64, "parameters parameter_bytes bytes flops"),
)
Label = _structure(
    "Label", (c_char_p, "text type"), (u64, "parameters parameter_bytes"), (u32, "kind flags")
)
Subject = _structure(
    "Subject", (c_char_p, "name"), (u64, "step round"), (u32, "group order role flags")
)
Stats = _structure(
    "Stats", (u64, "count zeros nans infs checksum"), (c_double, "norm mean deviation min max")
)
Sketch = _structure("Sketch", (c_double, "squares"), (c_double * 64, "values"))
Event = _structure(
    "Event",
    (u64, "begin end posted bytes"),
    (u32, "group seq"),
    (i32, "peer tag"),
    (u32, "name"),
    (ctypes.c_uint16, "flags"),
    (ctypes.c_uint8, "kind op"),
)
MixedWait = _structure("MixedWait", (u64, "begin end"), (i64, "begin_ns cpu_ns"))

_to = ctypes.POINTER

# The result's type, then the arguments'.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "rankwatch_do_start": (c_int, _to(Options)),
    "rankwatch_do_stop": (None,),
    "rankwatch_do_snapshot": (c_int, _to(Totals)),
    "rankwatch_do_step_begin": (None, u64, u64, u64),
    "rankwatch_do_step_end": (None,),
    "rankwatch_do_begin": (None, _to(Region)),
    "rankwatch_do_end": (None,),
    "rankwatch_do_group": (u32, c_char_p, _to(i32), c_size_t),
    "rankwatch_do_rooted_begin": (None, u32, u32, u64, i32),
    "rankwatch_do_collective_end": (None,),
    "rankwatch_do_tensor": (None, c_char_p, u32, u32, c_void_p, c_size_t, u32),
    "rankwatch_do_scalar": (None, c_char_p, c_double),
    "rw_recorder_start": (c_int, i32, i32),
    "rw_capture_notice": (None, c_int, c_char_p),
    "rw_capture_failing": (None, c_char_p),
    "rw_mark": (u64, c_int),
    "rw_tracks": (c_bool, c_char_p),
    "rw_group_define": (u32, u64, c_char_p, _to(i32), u32, u32),
    "rw_stack_of_thread": (c_void_p,),
    "rw_region_begin": (u32, c_void_p, _to(Label), u64, u64),
    "rw_regions_end": (None, c_void_p, u32, u64, u64),
    "rw_step_describe": (None, u64, u64, u64),
    "rw_step_set_detailed": (None,),
    "rw_step_end": (None,),
    "rw_step_call_ticks": (u64,),
    "rw_tensor_subject": (c_bool, c_char_p, u32, u32, _to(Subject)),
    "rw_read_stats": (None, _to(Subject), _to(Stats)),
    "rw_read_tensor": (None, _to(Subject), c_void_p, c_size_t, c_int),
    "rw_read_scalar": (None, _to(Subject), c_double),
    "rw_read_sketch": (None, _to(Subject), _to(Sketch), u64),
    "rw_read_sentinel": (None, _to(Subject), c_void_p, c_size_t),
    "rw_is_finite": (c_bool, c_void_p, c_size_t, c_int),
    "rw_add_to_sketch": (c_bool, c_void_p, c_size_t, c_int, u32, _to(Sketch)),
    "rw_call_enter": (u64, _to(Event)),
    "rw_call_record": (u64, _to(Event), u64, u64),
    "rw_call_leave": (None,),
    "rw_call_omit": (None, u64),
    "rw_mixed_wait_enter": (None, _to(MixedWait), _to(Event)),
    "rw_mixed_wait_record": (None, _to(MixedWait), _to(Event), c_double),
    "rw_device_name": (u32, c_int, c_char_p),
    "rw_device_define": (u32, c_char_p, c_char_p, c_char_p),
    "rw_device_pool": (None, u32, u32, u64, u64),
}

# The install's lib.
FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "..", "..")


def _load() -> Any:
    if not os.environ.get("RANKWATCH_AGENT"):
        return None
    try:
        library = ctypes.PyDLL(os.path.join(FOLDER, "librankwatch.so.0"))
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):
        return None
    return library


# None when the process does not run under rankwatch.
lib: Any = _load()


def variable(kind: Any, name: str) -> Any:
    return kind.in_dll(lib, name)


def text(value: object) -> bytes:
    return str(value).encode("utf-8", "replace")


_said: set[str] = set()


def notice(sentence: str) -> None:
    """Has the report say what is not captured."""
    if sentence not in _said:
        _said.add(sentence)
        lib.rw_capture_notice(NOTICE_REDUCED, text(sentence))


def tell_error(error: BaseException) -> None:
    """The place is the innermost line outside installed packages."""
    place, link = "", error.__traceback__
    while link is not None:
        file = link.tb_frame.f_code.co_filename
        if "-packages/" not in file and "/lib/python" not in file and "/rankwatch/_" not in file:
            place = f" at {os.path.basename(file)}:{link.tb_lineno}"
        link = link.tb_next
    words = next((word for word in error.args if isinstance(word, str)), "").partition("\n")[0]
    lib.rw_capture_failing(text(f"{type(error).__name__}{place}{words and ': '}{words}"))
