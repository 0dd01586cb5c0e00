"""Tells the backend when a callback is attached to a future, or waits for one. csrc/callbacks.hpp says why.

Other futures than those of huddle's collectives, and those made from them by `then`, behave as before.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar

import torch

T = TypeVar("T")


class Future(Protocol):
    def done(self) -> bool: ...


Attach = Callable[[Future, Callable[[Future], object]], T]

# For each future that `then` has made, the placeholder that runs its callback.
_placeholders: weakref.WeakKeyDictionary[Future, Future] = weakref.WeakKeyDictionary()

# For each future that `collect_all` or `wait_all` has made, those that it waits for.
_collected: weakref.WeakKeyDictionary[Future, list[Future]] = weakref.WeakKeyDictionary()


def install() -> None:
    for name, wrap in ("then", _in_place), ("add_done_callback", _in_place), ("wait", _announced):
        setattr(torch._C.Future, name, wrap(getattr(torch._C.Future, name)))
    vars(torch._C)["_collect_all"] = _noted(vars(torch._C)["_collect_all"])


def _sources(future: Future) -> list[Future]:
    return _collected.get(future) or [_placeholders.get(future, future)]


def _noted(collect: Callable[[list[Future]], Future]) -> Callable[[list[Future]], Future]:
    @functools.wraps(collect)
    def wrapper(futures: list[Future]) -> Future:
        result = collect(futures)
        _collected[result] = [source for future in futures for source in _sources(future)]
        return result

    return wrapper


def _in_place(attach: Attach[Future | None]) -> Attach[Future | None]:
    @functools.wraps(attach)
    def wrapper(future: Future, callback: Callable[[Future], object]) -> Future | None:
        place = None if future.done() else torch.ops.huddle.placeholder(_placeholders.get(future, future))
        if place is None:
            return attach(future, callback)
        if (result := attach(place, lambda _: callback(future))) is not None:
            _placeholders[result] = place
        return result

    return wrapper


def _announced(wait: Callable[[Future], T]) -> Callable[[Future], T]:
    @functools.wraps(wait)
    def wrapper(future: Future) -> T:
        # The backend's own threads run the callbacks.
        if threading.get_ident() != threading.main_thread().ident and not future.done():
            for source in _sources(future):
                torch.ops.huddle.before_wait(source)
        return wait(future)

    return wrapper
