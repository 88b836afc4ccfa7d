"""Times the forward phase in every step, and each layer's two passes in a sample of the steps.

Module.__call__ is wrapped, and no module gets a hook. Hooks would be saved with the model, be
traced by torch.compile, and turn off the fast paths that give other bits.
"""

from __future__ import annotations

import functools
import itertools
import types
from threading import get_ident
from typing import Any

import torch

from .. import _api, _native
from .._native import lib
from . import guard, models, origins, sampling, state
from .guard import compiler, tracing
from .origins import hold

feature = guard.Feature("layers")

# Timing both passes of one layer takes about this long, with cold caches.
_LAYER_S = 50e-6
_WARM_UP_STEPS = 2

_FORWARD = state.phase(_native.KIND_FORWARD, "forward")
_next_node = getattr(torch.autograd, "_get_sequence_nr", None)


class _Step:
    number = -1
    detailed = False
    calls = 0  # that were followed
    most_calls = 0
    batch_size = sequence_length = tokens = 0


# Called when a compiled function has returned.
after_compiled: list[Any] = []
compiles = False  # the job has made one

_step = _Step()
_orders = itertools.count(1)
_depth = 0  # of followed calls
_quiet = False  # the calls inside this one are not followed
_holding = False  # but their outputs are kept
_markers: dict[int, list[tuple[Any, int, int]]] = {}  # by node: label, first node and FLOPs
_open: list[tuple[int, int]] = []  # in backward: each open layer's first node, and the depth before


def _begin_step(number: int) -> None:
    sampling.begin_step(number)
    _step.most_calls = max(_step.calls, _step.most_calls)
    _step.number = number
    _step.calls = _step.batch_size = _step.sequence_length = _step.tokens = 0
    every = state.sample_every.value
    _step.detailed = number >= _WARM_UP_STEPS and (
        number % every == 0 if every else sampling.is_due(_step.most_calls * _LAYER_S)
    )
    if _step.detailed:
        lib.rw_step_set_detailed()
    origins.step_ended()


def _count_batch(args: Any, kwargs: Any) -> None:
    """A matrix of integers is taken for tokens."""
    tensor = args[0] if args else kwargs.get("input_ids")
    if type(tensor) is not torch.Tensor:
        tensor = next(origins.tensors_in((args, kwargs), 3), None)
    if not isinstance(tensor, torch.Tensor) or tensor.is_nested or not tensor.dim():
        return
    shape = tensor.shape
    _step.batch_size += shape[0]
    if len(shape) == 2 and not tensor.is_floating_point():
        _step.sequence_length = shape[1]
        _step.tokens += shape[0] * shape[1]
    lib.rw_step_describe(_step.batch_size, _step.sequence_length, _step.tokens)


def _is_eager() -> bool:
    """Not in a trace or a transform, where tensors hold no numbers or every use is recorded."""
    return not (
        torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    )


def _enter_model(module: Any, args: Any, kwargs: Any) -> Any:
    """Returns the layer, or None, and the depth of regions before the phase, or None."""
    layer = models.layers.get(id(module))
    if layer is None and not (module._parameters or module._modules):
        return None, None
    if state.loading or not _is_eager():
        return None, None
    training = torch.is_grad_enabled()
    if layer is None and training:
        layer = models.register(module)
    if state.in_backward:  # a checkpoint is computed again
        return layer if _step.detailed else None, None
    if layer is not None and not layer.trains:
        return None, None
    if training and layer is not None:
        if state.step.value != _step.number:
            _begin_step(state.step.value)
        if layer.parent is None and not layer.name and not _api._own_steps:
            _count_batch(args, kwargs)
        origins.model_entered(args, kwargs)
    return layer if training else None, lib.rw_region_begin(state.stack, _FORWARD, 0, 0)


@feature
def _enter(module: Any, args: Any, kwargs: Any) -> Any:
    global _depth, _quiet, _holding
    phase = None
    if _depth:
        layer = models.layers.get(id(module))
        if layer is None:
            return None
    else:
        layer, phase = _enter_model(module, args, kwargs)
    region = first_node = None
    followed = _step.detailed
    if layer is not None:
        _step.calls += 1
        if not layer.order:
            layer.order, layer.first_step, followed = next(_orders), _step.number, True

        if _step.detailed and layer.label is not None:
            if _next_node is not None and torch.is_grad_enabled():
                first_node = _next_node()
                _mark(args, 0, None)
            if not state.in_backward:
                region = lib.rw_region_begin(state.stack, layer.label, 0, 0)
    _quiet = layer is None or not followed
    _holding = layer is not None and not state.in_backward
    _depth += 1
    return layer, phase, region, first_node


@feature
def _leave(call: Any, module: Any, args: Any, output: Any) -> None:
    global _depth, _quiet
    layer, phase, region, first_node = call
    _depth -= 1
    _quiet = False
    if region is not None or first_node is not None:
        tensors = [t for t in origins.tensors_in(output) if t.layout is torch.strided]
        tensors = [t for t in tensors if not t.is_nested]
        flops = _flops(module, tensors[0]) if tensors else 0
        if region is not None:
            size = sum(t.numel() * t.element_size() for t in tensors)
            lib.rw_regions_end(state.stack, region, size, flops)
        if first_node is not None:
            _mark(tensors, first_node, (layer.label, first_node, 2 * flops))
    if phase is not None:
        origins.model_left(layer, args, output, _step.number)
        lib.rw_regions_end(state.stack, phase, 0, 0)
    elif layer is not None and not state.in_backward:
        hold(module, args, output)
    if not _depth:
        _markers.clear()


def _flops(module: Any, output: Any) -> int:
    """Of the products with the module's own matrices and filters."""
    if isinstance(module, (torch.nn.Embedding, torch.nn.EmbeddingBag)) or output.dim() < 2:
        return 0
    if isinstance(module, torch.nn.MultiheadAttention):
        return int(8 * module.embed_dim * output.numel())
    weight = module._parameters.get("weight")
    if type(weight) is not torch.nn.Parameter or weight.dim() < 2:
        return 0
    features = output.shape[-1 if weight.dim() == 2 else 1]
    return int(2 * weight.numel() * output.numel() // max(1, features))


def _mark(tensors: Any, first_node: int, opens: Any) -> None:
    """Asks to be told when backward comes to the newest of these tensors' nodes.

    Autograd runs its nodes from the newest to the oldest. So a layer's backward pass begins at its
    output's node, and is over at any node that is older than its first.
    """
    newest, number = None, first_node - 1
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
            # A view's own node is replaced if the view is then changed in place.
            node = (tensor._base if tensor._is_view() else tensor).grad_fn
            if node is not None and node._sequence_nr() > number:
                newest, number = node, node._sequence_nr()
    if newest is None:
        return
    if number not in _markers:
        _markers[number] = []
        newest.register_prehook(functools.partial(_reached, number, _markers[number]))
    if opens is not None:
        _markers[number].append(opens)


@feature
def _reached(number: int, opens: list[tuple[Any, int, int]], _gradients: Any) -> None:
    if not state.in_backward:
        return
    depth = None
    while _open and _open[-1][0] > number:
        depth = _open.pop()[1]
    if depth is not None:
        lib.rw_regions_end(state.stack, depth, 0, 0)
    for label, first_node, flops in reversed(opens):
        _open.append((first_node, lib.rw_region_begin(state.stack, label, 0, flops)))


def running() -> bool:
    return _depth > 0


def end_backward() -> None:
    if _open:
        lib.rw_regions_end(state.stack, _open[0][1], 0, 0)
        _open.clear()


@feature
def _enter_compiled(label: Any) -> Any:
    if state.thread != get_ident() or state.in_backward:
        return None
    return lib.rw_region_begin(state.stack, label, 0, 0)


def _timed_as_one(function: Any) -> Any:
    global compiles
    compiles = True
    name = _native.text(getattr(function, "__qualname__", "compiled"))
    label = _native.Label(name, b"function", 0, 0, _native.KIND_LAYER, _native.COMPILED)

    @guard.exempt
    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if tracing() or compiler() is not None:
            return function(*args, **kwargs)
        depth = _enter_compiled(label)
        try:
            return function(*args, **kwargs)
        finally:
            if depth is not None:
                lib.rw_regions_end(state.stack, depth, 0, 0)
                for action in after_compiled:
                    action()

    # With this, compiling it again starts from the job's own function, as it would have.
    if "_torchdynamo_wrapper_id" in vars(compiled):
        vars(compiled)["_torchdynamo_wrapper_id"] = id(compiled)
    return compiled


@feature
def install() -> None:
    call_module, compile_anything = torch.nn.Module.__call__, torch.compile

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if tracing() or state.thread != get_ident() or compiler() is not None:
            return call_module(self, *args, **kwargs)
        if _quiet:
            output = call_module(self, *args, **kwargs)
            if _holding:
                hold(self, args, output)
            return output
        followed, output = _enter(self, args, kwargs), None
        try:
            output = call_module(self, *args, **kwargs)
            return output
        finally:
            if followed is not None:
                _leave(followed, self, args, output)

    def compile_timed(*args: Any, **kwargs: Any) -> Any:
        result = compile_anything(*args, **kwargs)
        if tracing() or not (args or "model" in kwargs):
            return result
        given = args[0] if args else kwargs["model"]
        is_new = given is not None and result is not given
        return _timed_as_one(result) if is_new and type(result) is types.FunctionType else result

    guard.replace(torch.nn.Module, "__call__", call)
    guard.replace(torch, "compile", compile_timed)
    if _next_node is None:
        _native.notice(f"PyTorch {torch.__version__} does not show layers' backward time.")
