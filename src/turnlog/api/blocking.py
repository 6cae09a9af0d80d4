"""The synchronous API: the methods of the asynchronous one, run to their end on the calling thread."""

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from types import TracebackType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from turnlog.api.call import AsyncCall
from turnlog.api.conversation import AsyncConversation
from turnlog.api.store import AsyncStore
from turnlog.api.tool import AsyncTool
from turnlog.api.turn import AsyncTurn
from turnlog.commands.tools import ToolCall
from turnlog.compaction.contract import Compaction, Compactor
from turnlog.engine.runtime import Runtime, drive
from turnlog.log.messages import Message
from turnlog.values import Json

A = TypeVar("A")
R = TypeVar("R")
T = TypeVar("T")
P = ParamSpec("P")


class _Face(Generic[A]):
    def __init__(self, inner: A) -> None:
        self._inner = inner


def _plain(
    method: Callable[Concatenate[A, P], T], then: Callable[[T], R]
) -> Callable[Concatenate[Any, P], R]:
    """The inner object's method, with its signature and its docstring."""

    @wraps(method)
    def run(self: _Face[A], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return then(method(self._inner, *args, **kwargs))

    return run


def _blocking(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    return _plain(method, drive)


def _iterate(items: AsyncIterator[T]) -> Iterator[T]:
    try:
        while True:
            yield drive(anext(items))  # type: ignore[arg-type]
    except StopAsyncIteration:
        return
    finally:
        drive(items.aclose())  # type: ignore[attr-defined]


def _iterating(
    method: Callable[Concatenate[A, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    return _plain(method, _iterate)


W = TypeVar("W", AsyncTool, AsyncCall, AsyncTurn)


class _Work(_Face[W]):
    @property
    def id(self) -> str:
        return self._inner.id

    def __enter__(self) -> Self:
        drive(self._inner.__aenter__())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        drive(self._inner.__aexit__(kind, error, trace))


class Tool(_Work[AsyncTool]):
    __doc__ = AsyncTool.__doc__

    complete = _blocking(AsyncTool.complete)


class Call(_Work[AsyncCall]):
    __doc__ = AsyncCall.__doc__

    complete = _blocking(AsyncCall.complete)
    feed = _blocking(AsyncCall.feed)

    @property
    def request(self) -> Json:
        return self._inner.request

    @request.setter
    def request(self, request: Json) -> None:
        self._inner.request = request

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self._inner.tool_calls

    @property
    def text(self) -> str:
        return self._inner.text


class Turn(_Work[AsyncTurn]):
    __doc__ = AsyncTurn.__doc__

    call = _plain(AsyncTurn.call, Call)
    tool = _plain(AsyncTurn.tool, Tool)
    make_room = _blocking(AsyncTurn.make_room)
    pending = _blocking(AsyncTurn.pending)
    pause = _blocking(AsyncTurn.pause)

    @property
    def queued(self) -> list[Message]:
        return self._inner.queued

    @property
    def model_calls(self) -> int:
        return self._inner.model_calls


def _forked(forking: Coroutine[Any, Any, AsyncConversation]) -> "Conversation":
    return Conversation(drive(forking))


class Conversation(_Face[AsyncConversation]):
    __doc__ = AsyncConversation.__doc__

    def __init__(self, inner: AsyncConversation) -> None:
        super().__init__(inner)
        self.id, self.owner, self.format = inner.id, inner.owner, inner.format

    append = _blocking(AsyncConversation.append)
    enqueue = _blocking(AsyncConversation.enqueue)
    call = _plain(AsyncConversation.call, Call)
    turn = _plain(AsyncConversation.turn, Turn)
    resume = _plain(AsyncConversation.resume, Turn)
    cancel = _blocking(AsyncConversation.cancel)
    set_compaction = _plain(AsyncConversation.set_compaction, lambda nothing: nothing)
    compact = _blocking(AsyncConversation.compact)
    compact_if_due = _blocking(AsyncConversation.compact_if_due)
    record = _blocking(AsyncConversation.record)
    pop = _blocking(AsyncConversation.pop)
    rewind = _blocking(AsyncConversation.rewind)
    exclude = _blocking(AsyncConversation.exclude)
    pin = _blocking(AsyncConversation.pin)
    update = _blocking(AsyncConversation.update)
    fork = _plain(AsyncConversation.fork, _forked)
    redact = _blocking(AsyncConversation.redact)
    ingest = _blocking(AsyncConversation.ingest)

    position = _blocking(AsyncConversation.position)
    key_position = _blocking(AsyncConversation.key_position)
    info = _blocking(AsyncConversation.info)
    context = _blocking(AsyncConversation.context)
    history = _blocking(AsyncConversation.history)
    transcript = _blocking(AsyncConversation.transcript)
    events = _blocking(AsyncConversation.events)
    calls = _blocking(AsyncConversation.calls)
    replay = _blocking(AsyncConversation.replay)
    follow = _iterating(AsyncConversation.follow)
    search = _blocking(AsyncConversation.search)

    explain = _blocking(AsyncConversation.explain)
    diff = _blocking(AsyncConversation.diff)
    stats = _blocking(AsyncConversation.stats)
    rebuild = _blocking(AsyncConversation.rebuild)

    def __repr__(self) -> str:
        return repr(self._inner)


class _OnTheSpot(AsyncStore):
    def _make_runtime(self) -> Runtime:
        return Runtime(self._engine)


class Store(_Face[AsyncStore]):
    """A long-lived store, safe to share between threads. Its arguments and methods are `AsyncStore`'s."""

    def __init__(
        self,
        target: str | os.PathLike[str],
        *,
        compaction: Compaction | Compactor | None = None,
        lease: float = 30.0,
        readonly: bool = False,
    ) -> None:
        super().__init__(_OnTheSpot(target, compaction=compaction, lease=lease, readonly=readonly))
        drive(self._inner.__aenter__())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _blocking(AsyncStore.close)
    conversation = _plain(AsyncStore.conversation, Conversation)
    conversations = _blocking(AsyncStore.conversations)
    erase = _blocking(AsyncStore.erase)
    search = _blocking(AsyncStore.search)
    verify = _blocking(AsyncStore.verify)
    export = _iterating(AsyncStore.export)
    restore = _blocking(AsyncStore.restore)
    reindex = _blocking(AsyncStore.reindex)
