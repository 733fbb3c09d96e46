"""Makes Triton's interpreter several times faster, with the same results.

For each operation of each program it checks types, broadcasts and converts as the compiler does, and that takes far
longer than the arithmetic. The compiler's code sees only types and constants, so for the same ones it makes the same
calls to its builder. Those are recorded once, and made directly from then on.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

_MOST_RECORDINGS = 2**16  # each value of a constant has its own
_CAN_PAUSE_TRACING = sys.version_info < (3, 12)  # later, each pause instruments all running code again


class _NotReplayable(Exception):
    pass


class _Step(NamedTuple):
    method: Callable[..., Any]
    arguments: list[Any]
    places: list[tuple[int, int]]  # of each handle: among the arguments, and among all handles so far


class _Recording(NamedTuple):
    steps: list[_Step]
    result: dict[str, Any] | None  # a tensor's attributes
    place: int  # of its handle


class _RecordingBuilder:
    def __init__(self, builder: Any, handle_type: type, handles: Iterable[Any]) -> None:
        self._builder, self._handle_type = builder, handle_type
        self.handles, self.steps, self.is_whole = list(handles), list[_Step](), True

    def place_of(self, handle: Any) -> int:
        """A handle that the builder did not make may depend on the values."""
        place = next((at for at, each in enumerate(self.handles) if each is handle), -1)
        self.is_whole &= place >= 0
        return place

    def _has_handle(self, value: Any) -> bool:
        is_listed = isinstance(value, (list, tuple))
        return any(map(self._has_handle, value)) if is_listed else isinstance(value, self._handle_type)

    def __getattr__(self, name: str) -> Any:
        if not callable(method := getattr(self._builder, name)):
            return method

        def recorded(*arguments: Any, **keywords: Any) -> Any:
            result = method(*arguments, **keywords)
            places = [(at, self.place_of(each)) for at, each in enumerate(arguments) if self._has_handle(each)]
            is_handle = isinstance(result, self._handle_type)
            if is_handle or result is None:
                result = copy.copy(result)  # or it might be one of its arguments
                self.handles.append(result)
                self.steps.append(
                    _Step(method, [None if self._has_handle(each) else each for each in arguments], places)
                )
            self.is_whole &= not keywords and (is_handle or result is None or not (places or self._has_handle(result)))
            return result

        return recorded


def replay_operations() -> None:
    import triton.language as tl
    from triton.runtime import interpreter

    semantic, tensor, handle_type = interpreter.interpreter_semantic, tl.tensor, interpreter.TensorHandle
    builder, patch = semantic.builder, interpreter._patch_attr
    recordings: dict[Hashable, _Recording | None] = {}

    def constant(value: Any) -> object:
        kind = type(value)
        if value is None or kind in (int, bool, str):
            return kind, value
        if kind is tl.constexpr:
            return kind, constant(value.value)
        if kind in (float, slice, tl.dtype):
            return kind, repr(value) if kind is not slice else constant((value.start, value.stop, value.step))
        if kind in (tuple, list):
            return kind, *map(constant, value)
        raise _NotReplayable

    def record(call: Callable[..., Any], values: list[Any], key: Hashable) -> Any:
        # Copies, or `x * x` would not show which operand goes where.
        values = [copy.copy(each) if type(each) is tensor else each for each in values]
        tensors = [each for each in values if type(each) is tensor]
        for each in tensors:
            each.handle = copy.copy(each.handle)
        semantic.builder = recorder = _RecordingBuilder(builder, handle_type, (each.handle for each in tensors))
        try:
            result = call(values)
        finally:
            semantic.builder = builder
        if type(result) is tensor:
            found = _Recording(recorder.steps, {**vars(result), "handle": None}, recorder.place_of(result.handle))
        else:
            found = _Recording(recorder.steps, None, -1)
        recordings[key] = found if recorder.is_whole and (result is None or found.result) else None
        return result

    def replaying(plain: Callable[..., Any]) -> Callable[..., Any]:
        def operation(*arguments: Any, **keywords: Any) -> Any:
            if semantic.builder is not builder or "_semantic" in keywords:  # a part of another operation
                return plain(*arguments, **keywords)
            values, handles, parts = [*arguments, *keywords.values()], [], [plain, *keywords]
            try:
                for each in values:
                    if type(each) is tensor and type(each.handle) is handle_type:
                        handles.append(each.handle)
                        parts.append(each.type.name)
                    else:
                        parts.append(constant(each))
            except _NotReplayable:
                return plain(*arguments, **keywords)
            if (recording := recordings.get(key := tuple(parts))) is None:
                if key in recordings or len(recordings) >= _MOST_RECORDINGS:
                    return plain(*arguments, **keywords)
                count = len(arguments)
                return record(lambda own: plain(*own[:count], **dict(zip(keywords, own[count:]))), values, key)
            if tracer := _CAN_PAUSE_TRACING and sys.gettrace():
                sys.settrace(None)
            try:
                for method, given, places in recording.steps:
                    given = given.copy()
                    for at, place in places:
                        given[at] = handles[place]
                    handles.append(method(*given))
            finally:
                if tracer:
                    sys.settrace(tracer)
            if recording.result is None:
                return None
            result = object.__new__(tensor)
            result.__dict__ = {**recording.result, "handle": handles[recording.place]}
            return result

        return operation

    def patch_and_replay(owner: Any, name: str, *rest: Any) -> None:
        patch(owner, name, *rest)
        setattr(owner, name, replaying(getattr(owner, name)))

    interpreter._patch_attr = patch_and_replay
