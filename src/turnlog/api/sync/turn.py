"""`Turn` is generated: edit `AsyncTurn`, and run scripts/blocking.py."""

from __future__ import annotations

from types import TracebackType
from typing import Any, Self

import turnlog
from turnlog.api.sync.call import Call
from turnlog.api.sync.stream import Stream
from turnlog.api.sync.tool import Tool
from turnlog.api.turn import AsyncTurn
from turnlog.commands.recording import Edit
from turnlog.commands.tools import ToolCall
from turnlog.engine.runtime import drive
from turnlog.formats.profiles import Profile, ProfileName
from turnlog.log.format_table import FormatName
from turnlog.log.messages import Message, Messages
from turnlog.values import Json


class Turn:
    """A turn, as a context manager. Leaving the block settles it."""

    def __init__(self, inner: AsyncTurn) -> None:
        """Only a store and its handles make these."""
        self._inner = inner

    @property
    def model_calls(self) -> int:
        """The requests made through this handle, a compactor's included."""
        return self._inner.model_calls

    def __enter__(self) -> Self:
        drive(self._inner.__aenter__())
        return self

    def send(self, client: object, /, format: FormatName | None = None, **fields: Any) -> Call:
        """Ask the model through your own `openai`, `anthropic` or `google-genai` client, and store its reply.

        It takes all that `call` takes, and the SDK's own options, such as `timeout` and `extra_headers`.
        After a refusal for size it compacts and tries again, and after `pause_turn` it goes on.

        >>> with chat.turn("And order 7?") as turn:
        ...     call = turn.send(client, model="any")
        >>> call.text
        'Shipped.'
        """
        return Call(drive(self._inner.send(client, format, **fields)))

    def stream(self, client: object, /, format: FormatName | None = None, **fields: Any) -> Stream:
        """Like `send`, and gives the reply's text as it arrives.

        >>> with chat.turn("And order 7?") as turn, turn.stream(client, model="any") as call:
        ...     for text in call:
        ...         print(text)
        Shipped.
        """
        return Stream(self._inner.stream(client, format, **fields))

    def call(
        self,
        /,
        format: FormatName | None = None,
        *,
        record: bool = True,
        edit: Edit | None = None,
        request: Json | bytes | None = None,
        framework: str | None = None,
        profile: Profile | ProfileName | None = None,
        extra: Messages = (),
        **fields: Any,
    ) -> Call:
        """A model request: the context, with `fields` such as `model`, `system` and `tools`.

        `edit` changes the request before it is recorded, and `request` replaces it whole: bytes are kept
        exactly. With `record=False` it is a side call: it can be replayed, but is in neither projection.
        `framework` names what builds the provider's request from this one, where that is not the caller.
        `extra` are messages that end this request alone, and `profile` gives the rules of its server.

        >>> with chat.turn("And order 7?") as turn:
        ...     with turn.call(model="any", temperature=0) as call:
        ...         sorted(call.request)
        ...         call.complete("Shipped.")
        ['messages', 'model', 'temperature']
        """
        return Call(
            self._inner.call(
                format,
                record=record,
                edit=edit,
                request=request,
                framework=framework,
                profile=profile,
                extra=extra,
                **fields,
            )
        )

    def make_room(self, /, format: FormatName | None = None, **fields: Any) -> None:
        """Do now what comes before the next call, which will have these `fields`: deliver and compact.

        It is for a caller that builds its `request=` from the context.

        >>> with chat.turn("And order 7?") as turn:
        ...     turn.make_room(model="any")
        ...     request = {"model": "any", **(chat.context()).render()}
        """
        drive(self._inner.make_room(format, **fields))

    def tool(self, wanted: ToolCall | str) -> Tool:
        """A run of a tool call that is open, given as itself or by its id.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        >>> with chat.turn("And order 7?") as turn:
        ...     with turn.call(model="any") as call:
        ...         call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     with turn.tool(call.tool_calls[0]) as tool:
        ...         tool.complete({"status": "shipped"})
        """
        return Tool(self._inner.tool(wanted))

    def conversation(self, name: str, *, format: FormatName | None = None) -> turnlog.Conversation:
        """The conversation of an agent that runs beside this one, in no tool. See `Tool.conversation`.

        One `name` gives one conversation for the whole turn. It becomes part of the id, so keep content out.

        >>> with chat.turn("Compare them.") as turn:
        ...     child = turn.conversation("prices")
        >>> (chat.transcript()).turns[-1].conversations == [child.id]
        True
        """
        return turnlog.Conversation(drive(self._inner.conversation(name, format=format)))

    @property
    def queued(self) -> list[Message]:
        """The messages that wait for the next call. Once the turn has ended: those that no call of it got."""
        return self._inner.queued

    def pending(self) -> list[ToolCall]:
        """The tool calls that have no result yet: what a resumed turn has left to run.

        >>> asks = {"id": "t-1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        >>> with chat.turn("And order 7?") as turn:
        ...     with turn.call(model="any") as call:
        ...         call.complete({"role": "assistant", "tool_calls": [asks]})
        ...     [wanted.name for wanted in turn.pending()]
        ['find']
        """
        return drive(self._inner.pending())

    def pause(self) -> None:
        """Leave the turn open with no owner, until `chat.resume`. This handle can do no more.

        >>> with chat.turn("And order 7?") as turn:
        ...     turn.pause()
        >>> (chat.transcript()).turns[-1].paused
        True
        """
        drive(self._inner.pause())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        drive(self._inner.__aexit__(kind, error, trace))

    @property
    def id(self) -> str:
        """The id of this work in the log and the transcript. It has one once its block is entered."""
        return self._inner.id
