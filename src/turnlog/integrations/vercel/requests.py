"""What a page asks for when it posts: a new message, an edit, a regeneration, or its answers to a pause.

The body has the page's whole list of messages, which nobody has checked. The store holds the history, so the
list serves only to find the new message and its place.
"""

import json
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog import AsyncConversation, InvalidMessage, Message, NotFound, Transcript, TranscriptTurn
from turnlog.integrations import checked, is_compaction
from turnlog.integrations.front_ends import Item, awaited, items
from turnlog.integrations.vercel.ui_messages import Json, reply_id, request_of, tool_names


class Answer(Struct, frozen=True, kw_only=True):
    """What the page says to a tool call that a paused turn waits for."""

    call_id: str  # what `turn.tool` takes
    part_id: str  # the page's `toolCallId`
    approved: bool  # the person has agreed that the server runs it
    reason: str | None = None
    ran: bool = False  # the page has run the tool itself, and `output` is its result
    output: Any = None
    error: bool = False  # that run failed, and `output` says why


class Request(Struct, frozen=True, kw_only=True):
    """What `read` makes of a body. `input`, `replace` and `key` are for `chat.turn`."""

    kind: Literal["submit", "edit", "regenerate", "answer"]
    transcript: Transcript  # its last turns, as they were when the request was read
    input: str | Message | None = None
    replace: str | None = None
    key: str | None = None
    resume: str | None = None  # with `answers`: the id of the paused turn
    answers: tuple[Answer, ...] = ()


class _Approval(Struct):
    approved: bool | None = None
    reason: str | None = None


class _Part(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    approval: _Approval | None = None
    output: Any = None
    error_text: str | None = None


class _Message(Struct):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if part.type == "text")


class _Body(Struct, rename="camel"):
    messages: list[_Message]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


async def read(
    chat: AsyncConversation, body: bytes | str | Mapping[str, Any], *, client_tools: Collection[str] = ()
) -> Request:
    """Read the body that `useChat` posts, as JSON text or decoded. It writes nothing.

    The page may give results only for the tools that `client_tools` names.
    """
    checked(chat, AsyncConversation, "vercel.read")
    posted = _parse(body)
    last = posted.messages[-1]
    regenerates = posted.trigger == "regenerate-message"
    named = next((message for message in posted.messages if message.id == posted.message_id), last)
    recent = await recent_turns(chat)
    if named.role == "assistant" and not regenerates:
        return _answers(recent, named, tool_names(client_tools))
    if last.role == "system" or (last.role == "assistant" and posted.message_id is None):
        raise InvalidMessage("INVALID_MESSAGE", f"the last message is the {last.role}'s; post the user's")
    if regenerates or posted.message_id == last.id:
        turn = _turn_of((await chat.transcript()).turns, posted)
        if turn and regenerates:
            return Request(kind="regenerate", transcript=recent, replace=turn.id)
        if turn:
            return Request(kind="edit", transcript=recent, input=_input(last), replace=turn.id)
        # The message never reached the store, or has left the live branch. So its key may be taken.
        return Request(kind="submit", transcript=recent, input=_input(last))
    return Request(kind="submit", transcript=recent, input=_input(last), key=last.id or None)


def _parse(body: bytes | str | Mapping[str, Any]) -> _Body:
    try:
        # Unlike msgspec, `json` reads half of an emoji, which any earlier message of the page may hold.
        posted = msgspec.convert(json.loads(body) if isinstance(body, bytes | str) else body, _Body)
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InvalidMessage("INVALID_MESSAGE", f"the body is not one that useChat posts: {error}") from None
    if not posted.messages:
        raise InvalidMessage("INVALID_MESSAGE", "the body has no messages; post the page's whole list")
    return posted


async def recent_turns(chat: AsyncConversation) -> Transcript:
    """The transcript from its newest turn on. Manual compactions may follow that turn."""
    limit = 1
    while (page := await chat.transcript(limit=limit)).earlier and all(map(is_compaction, page.turns)):
        limit *= 4
    return page


def _input(message: _Message) -> str | Message:
    blocks = [
        _block(part) for part in message.parts if part.type == "file" or (part.type == "text" and part.text)
    ]
    if message.role != "user" or not blocks:
        raise InvalidMessage("INVALID_MESSAGE", "the last message has no text or file of the user's; add one")
    if len(blocks) == 1 and message.text:
        return message.text
    return Message.of({"role": "user", "content": blocks}, "openai-responses")


def _block(part: _Part) -> Json:
    """A block of the Responses format, which can hold a file of any type, as bytes or as an address."""
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    if not part.url.startswith(("data:", "https://", "http://")):
        raise InvalidMessage("INVALID_MESSAGE", "a file's url must begin with data:, https:// or http://")
    if part.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    source = "file_data" if part.url.startswith("data:") else "file_url"
    return {"type": "input_file", source: part.url, "filename": part.filename or "file"}


def _answers(recent: Transcript, message: _Message, client_tools: Collection[str]) -> Request:
    parts = {part.tool_call_id: part for part in message.parts}
    for turn in recent.turns:
        calls = [call for call in awaited(turn, items(turn)).values() if call.id in parts]
        found = (_answer(call, parts[call.id], client_tools) for call in calls)
        if answers := tuple(filter(None, found)):
            return Request(kind="answer", transcript=recent, resume=turn.id, answers=answers)
    raise NotFound("NOT_FOUND", "the message answers no call that a paused turn waits for; reload the page")


def _answer(call: Item, part: _Part, client_tools: Collection[str]) -> Answer | None:
    answer = partial(Answer, call_id=str(call.part.pending_id), part_id=call.id)
    if part.state == "approval-responded" and part.approval:
        return answer(approved=bool(part.approval.approved), reason=part.approval.reason)
    if part.state not in ("output-available", "output-error"):
        return None
    if call.part.name not in client_tools:
        raise InvalidMessage(
            "INVALID_MESSAGE",
            f"the page gave a result for {call.part.name!r}; name it in client_tools if the page may run it",
        )
    failed = part.state == "output-error"
    return answer(approved=False, ran=True, output=part.error_text if failed else part.output, error=failed)


def _turn_of(all_turns: list[TranscriptTurn], posted: _Body) -> TranscriptTurn | None:
    """The turn of the message to edit or regenerate.

    The page makes up the id of each message that it sends, and learns the stored one only when it reloads.
    Such a message belongs to the turn after that of the last message whose id the store gave.
    """
    turns = [turn for turn in all_turns if not is_compaction(turn)]
    places = {
        id: at for at, turn in enumerate(turns) for one in (turn, *turn.alternatives) for id in _ids(one)
    }
    *earlier, last = posted.messages
    for id in (posted.message_id, last.id):
        if id in places:
            return turns[places[id]]
    known = max((at for at, message in enumerate(earlier) if message.id in places), default=-1)
    later = turns[places[earlier[known].id] + 1 :] if known >= 0 else turns
    asked = [turn for turn in later if request_of(items(turn))]
    for message in earlier[known + 1 :]:  # the post of any of these may have failed
        if asked and message.role == "user" and _question(asked[0]) == message.text:
            asked = asked[1:]
    if posted.trigger == "regenerate-message":
        # A middleware may have rewritten the stored question, so a single candidate need not match.
        same = [turn for turn in asked if _question(turn) == last.text]
        asked = same or (asked if len(asked) == 1 else [])
    return asked[0] if asked else None


def _ids(turn: TranscriptTurn) -> list[str | None]:
    return [reply_id(turn), *(item.part.message_id for item in request_of(items(turn)))]


def _question(turn: TranscriptTurn) -> str:
    return "".join(item.text for item in request_of(items(turn)) if item.kind == "text")
