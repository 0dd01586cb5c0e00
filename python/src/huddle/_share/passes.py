"""Forward and backward passes, during which a shared model's parameters are whole, plain tensors.

Between passes, every module that holds parameters has a forward of ours, so that a pass can start at any
of them. During one, only the root has, and the model is what it was before it was shared: to its own code,
to activation checkpointing and to torch.compile.
"""

from __future__ import annotations

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn

from huddle._native import ops
from huddle._share.buffers import Buffers
from huddle._share.gradients import Gradients, fit_penalty
from huddle._share.meeting import Purpose
from huddle._share.read_only import refusal
from huddle._share.window import Weight, Window, weight_of

Forward = Callable[..., object]


class Passes:
    def __init__(self, model: nn.Module, window: Window, buffers: Buffers, weights: dict[Tensor, Weight]) -> None:
        """Takes over a model. weights has an entry for each parameter that the model holds now."""
        self._model, self._window, self._buffers = model, window, buffers
        self._syncing = True  # outside no_sync
        self._buffers_due = True  # whether the last training pass was outside no_sync
        self._gradients: Gradients | None = None  # of the backward pass that is running
        self._slots = [
            (module._parameters, name, weights[parameter])
            for module in model.modules()
            for name, parameter in module._parameters.items()
            if parameter is not None
        ]
        # A module's attributes, a method's name, our method, and the one that the module had there, if any.
        self._entries = [
            (vars(module), name, self._wrap(getattr(module, name)), vars(module).get(name))
            for module in model.modules()
            for name in _entry_points(module)
            if module is not model or name != "forward"
        ]
        self._removed = self._entries
        vars(model).update(forward=self._wrap(model.forward, is_root=True), no_sync=self.no_sync)
        for weight in window.weights:
            _on_gradient(weight, weakref.WeakMethod(self._take_gradient))
        self._show_shards()

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Keeps the gradients of backward passes on this rank, until the first pass outside it."""
        before, self._syncing = self._syncing, False
        try:
            yield
        finally:
            self._syncing = before

    def _wrap(self, forward: Forward, is_root: bool = False) -> Forward:
        wrapper = functools.update_wrapper(functools.partial(self._forward, is_root, forward), forward)
        vars(wrapper)["__name__"] = "forward"  # Module.compile takes whatever is called _call_impl for a function.
        return wrapper

    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def _forward(self, is_root: bool, forward: Forward, /, *args: object, **kwargs: object) -> object:
        self._before_forward(is_root)
        try:
            output = _call(forward, args, kwargs)
            self._after_forward(output)
            return output
        finally:
            self._leave()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _before_forward(self, is_root: bool) -> None:
        if torch._C._current_graph_task_id() >= 0:  # Activation checkpointing is running this module again.
            self._begin_backward()
        elif is_root and self._model.training and torch.is_grad_enabled() and self._buffers:
            self._window.before_read()
            if self._buffers_due:
                self._window.meeting.meet(Purpose.BUFFERS)
                self._buffers.broadcast()
            self._buffers_due = self._syncing
        self._enter()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _after_forward(self, output: object) -> None:
        slots = self._slots
        if changed := [w for table, name, w in slots if w.restore_whole() or table.get(name) is not w.whole]:
            raise RuntimeError(refusal(changed[0].name))
        if torch.is_grad_enabled():
            for tensor in _tensors_in(output):
                if tensor.grad_fn is not None:
                    tensor.grad_fn.register_prehook(self._on_output_gradient)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _on_output_gradient(self, _: object) -> None:
        self._begin_backward()

    def _begin_backward(self) -> Gradients:
        if self._gradients is None:
            self._enter()
            self._gradients = Gradients(self._window)
            ops.set_recycling(True)
            # Autograd calls this if the pass succeeds, and drops it in any case.
            finish = functools.partial(self._finish_backward, self._gradients)
            self._end_backward = weakref.finalize(finish, self._leave_backward)
            torch.autograd.Variable._execution_engine.queue_callback(finish)
        return self._gradients

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _take_gradient(self, weight: Weight, gradient: Tensor) -> None:
        if gradient.requires_grad:
            raise RuntimeError(
                f"huddle.share: backward(create_graph=True) cannot give {weight.name}'s grad a graph."
                " For the gradient of an input, use autograd.grad"
            )
        gradients = self._begin_backward()
        with torch.no_grad():
            (gradients.add if self._syncing else gradients.hold)(weight, gradient.detach().to_dense())

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _finish_backward(self, gradients: Gradients) -> None:
        try:
            with torch.no_grad():
                if gradients.reached_any():
                    gradients.finish()
                    self._buffers.broadcast()  # Evaluation and checkpoints then find the same ones on every rank.
        finally:
            self._end_backward()

    def _leave_backward(self) -> None:
        self._gradients = None
        ops.set_recycling(False)
        self._leave()

    def _enter(self) -> None:
        window = self._window
        with window.lock:
            if not window.passes:
                window.before_read()
                self._check_parameters()
                self._show_wholes()
            window.passes += 1

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _leave(self) -> None:
        window = self._window
        with window.lock:
            window.passes -= 1
            if not window.passes:
                self._show_shards()

    def _check_parameters(self) -> None:
        for table, name, weight in self._slots:
            sharded = weight.sharded
            if len(sharded._backward_hooks or ()) > 1 or sharded._post_accumulate_grad_hooks:  # One is ours.
                raise RuntimeError(f"huddle.share: {weight.name} has a hook, which would never run; add it before")
            if table.get(name) is not sharded or not weight.is_in_window():
                weight.refuse_replacement()
        for name, parameter in self._model.named_parameters():
            if not weight_of(parameter) and parameter.requires_grad:
                raise RuntimeError(f"huddle.share: {name} is new, and so is not shared; add it before huddle.share")

    def _show_wholes(self) -> None:
        for table, name, weight in self._slots:
            table[name] = weight.whole
            weight.match_freezing()
        # A forward that has since been wrapped in another stays, and enters a second time.
        self._removed = [entry for entry in self._entries if entry[0].get(entry[1]) is entry[2]]
        for attributes, name, _, own in self._removed:
            if own is None:
                del attributes[name]
            else:
                attributes[name] = own

    def _show_shards(self) -> None:
        for table, name, weight in self._slots:
            table[name] = weight.sharded
            weight.match_freezing()
        for attributes, name, ours, _ in self._removed:
            attributes[name] = ours


def _entry_points(module: nn.Module) -> Iterator[str]:
    """Names the methods at which a pass can start. Hooks, such as pruning's, run outside forward."""
    if next(module.parameters(), None) is not None:
        yield "forward"
        if module._forward_pre_hooks or module._forward_hooks:
            yield "_call_impl"


def _call(forward: Forward, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """Is a frame for torch.compile to start from. It skips those of PyTorch's own modules, such as Sequential."""
    return forward(*args, **kwargs)


def _tensors_in(output: object) -> Iterator[Tensor]:
    """Finds the tensors in what a forward returned, through containers and the attributes of objects."""
    unvisited, seen = [output], {}
    while unvisited:
        value = unvisited.pop()
        if id(value) in seen or isinstance(value, nn.Module | type | types.ModuleType):
            continue
        seen[id(value)] = value
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, Mapping):
            unvisited += value.values()
        elif isinstance(value, list | tuple | set):
            unvisited += value
        else:
            unvisited += getattr(value, "__dict__", {}).values()
            unvisited += (getattr(value, slot, None) for slot in getattr(value, "__slots__", ()))


def _on_gradient(weight: Weight, take: weakref.WeakMethod[Callable[[Weight, Tensor], None]]) -> None:
    """Has autograd hand over each gradient of a whole weight.

    The hooks' references are weak because the garbage collector cannot see through them.
    """
    whole, owner = weight.whole, weakref.ref(weight)

    def hook(whole: Tensor) -> None:
        gradient, whole.grad = whole.grad, None
        method, weight = take(), owner()
        if gradient is not None and method is not None and weight is not None:
            method(weight, gradient)

    if whole.is_floating_point() or whole.is_complex():
        sharded, trains = weight.sharded, whole.requires_grad
        whole.requires_grad = sharded.requires_grad = True  # A frozen parameter may thaw, but takes no hook.
        whole.register_post_accumulate_grad_hook(hook)
        sharded.register_hook(lambda gradient: fit_penalty(weight, gradient) if (weight := owner()) else None)
        whole.requires_grad = sharded.requires_grad = trains
