"""Keeps the log in step with a LangChain graph's messages, which may be replayed, trimmed or revised.

Each write has its last message's id as its key, so what a checkpointer replays is known again, even once it
has been compacted or redacted.
"""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final, NamedTuple

from turnlog import AsyncConversation, AsyncTurn, Message, TranscriptTurn, TurnlogError
from turnlog.integrations import exclude_cut_reply, last_turn, needs_extra
from turnlog.values import Json

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, message_to_dict
    from pydantic_core import to_jsonable_python

FORMAT: Final = "langchain"
GIVEN = "turnlog_given"  # in the graph's state: the ids of the messages that the run began with

State = Mapping[str, Any]


class TurnInput(NamedTuple):
    """The graph's messages that the log lacks, and the turn that they belong to."""

    news: list[BaseMessage]
    is_asked: bool = False  # they hold a question, which begins a turn
    resumes: str | None = None
    replaces: str | None = None


@asynccontextmanager
async def turn_of(chat: AsyncConversation, turn_input: TurnInput) -> AsyncIterator[AsyncTurn]:
    """The turn that these messages belong to, once they are stored."""
    news = turn_input.news
    if turn_input.is_asked:
        start = max(at for at, message in enumerate(news) if isinstance(message, HumanMessage))
        while start and isinstance(news[start - 1], HumanMessage):
            start -= 1
        await append(chat, news[:start])  # the end of the last turn, or a history from before the log
        inputs = [Message.of(dump(message), FORMAT) for message in news[start:]]
        async with chat.turn(inputs, key=await _unused_key(chat, news), replace=turn_input.replaces) as turn:
            yield turn
    else:
        async with (
            chat.resume(turn_input.resumes)
            if turn_input.resumes
            else chat.turn(replace=turn_input.replaces) as turn
        ):
            if not news:
                await exclude_cut_reply(chat)
            await append(chat, news)
            yield turn


async def append(chat: AsyncConversation, messages: list[BaseMessage]) -> None:
    if messages:
        await chat.append(list(map(dump, messages)), format=FORMAT, key=await _unused_key(chat, messages))


async def reconcile(chat: AsyncConversation, state: State, *, is_ending: bool = False) -> TurnInput:
    """Follow the graph where it has gone back or revised a message, and give what is left to store."""
    messages = {message.id: message for message in state["messages"]}
    ids = await _untrimmed(chat, list(messages), state.get(GIVEN, []))
    known, position = await _last_known(chat, ids)
    news = [messages[id] for id in ids[known:]]
    if not known:
        return TurnInput(news, _has_question(news))
    last_id = ids[known - 1]
    tail = await _stored_from(chat, last_id, position, may_return=not _is_runs_own(state, last_id))
    while len(tail) > 1 and news and _is_same(tail[1], news[0]):  # only the last of a write has its key
        tail, last_id = tail[1:], news.pop(0).id
    # Read after the tail, so that a rival's question in it has cancelled this turn.
    own = await last_turn(chat, ((tail[0].header.turn or tail[0].position) if tail else position) + 1)
    has_results = any(message.type == "tool" for message in news)
    is_asked = _has_question(news) and not (has_results and _is_runs_own(state, last_id))  # or a tool's
    if own and own.status == "cancelled" and has_results and not is_asked:
        raise TurnlogError(
            "CANCELLED", f"turn {own.id} was cancelled, or another began, while its tools ran; ask again"
        )
    turn_input = TurnInput(news, is_asked, own.id if own and own.paused else None)
    if not tail:
        return turn_input
    if is_ending and any(message.role == "user" for message in tail[1:]):
        return TurnInput([])  # the next run has begun
    stored, *dropped = tail
    last = messages.get(last_id)
    revised = [last] if last and stored.header.kind == "message" and not _says(stored, last) else []
    if own and not news and not is_ending and await _is_asked_again(chat, own, tail):
        return TurnInput(revised, bool(revised), replaces=own.id)
    turn_input = turn_input._replace(news=[*revised, *news], is_asked=is_asked or _has_question(revised))
    # Other middleware may put a reply of its own in place of the model's, and the turn goes on.
    is_replaced = news and isinstance(news[0], AIMessage) and _is_one_reply(dropped)
    if dropped and not is_replaced:  # the graph is at an earlier checkpoint, or never took a reply
        first = dropped[0].header
        await chat.rewind(first.turn - 1 if first.role == "user" and first.turn else first.id)
        turn_input, dropped = turn_input._replace(resumes=None), []
    for message in [stored, *dropped] if revised else dropped:
        await chat.exclude(message.header.id)
    return turn_input


def dump(message: BaseMessage) -> Json:
    """The message as JSON. What JSON cannot hold, as in a tool's artifact, becomes text."""
    body: Json = to_jsonable_python(
        message_to_dict(message), bytes_mode="base64", inf_nan_mode="strings", serialize_unknown=True
    )
    # A cached reply that had no usage gets one with only a cost, which LangChain refuses to load.
    if (usage := body["data"].get("usage_metadata")) and "input_tokens" not in usage:
        body["data"]["usage_metadata"] = None
    return body


def key(message_id: str | None) -> str:
    return f"langchain:{message_id}"


async def _unused_key(chat: AsyncConversation, messages: Sequence[BaseMessage]) -> str | None:
    """The key of a write. A revised message has none, as its first version has it."""
    own = key(messages[-1].id)
    return None if await chat.key_position(own) else own


async def _last_known(chat: AsyncConversation, ids: Sequence[str]) -> tuple[int, int]:
    """How many ids there are up to the last that is a write's key, and that write's position."""
    for count in range(len(ids), 0, -1):
        if position := await chat.key_position(key(ids[count - 1])):
            return count, position
    return 0, 0


async def _untrimmed(chat: AsyncConversation, ids: list[str], given: list[str]) -> list[str]:
    """The ids, with the newest stored ones put back if this run removed them: that is not going back."""
    if not set(given).issubset(ids):
        old = given[: (await _last_known(chat, given))[0]]
        if old and old[-1] not in ids:
            return list(dict.fromkeys([*old, *ids]))
    return ids


async def _stored_from(chat: AsyncConversation, id: str, position: int, *, may_return: bool) -> list[Message]:
    """The message as it is stored, and the graph's after it. Empty if it is not on the live branch.

    With `may_return`, its branch becomes the live one if the graph has since written on another.
    """
    newest = next((m for m in reversed((await chat.context()).messages) if _id_of(m)), None)
    if newest and _id_of(newest) == id and newest.role != "user":  # only the history knows a request's turn
        return [newest]
    history = [message for message in await chat.history() if _id_of(message)]  # it may have been compacted
    tail = _from(history, id)
    if not tail and may_return and history and history[-1].position > position:
        left = next((event.seq for event in await chat.events(position) if event.kind == "rewind"), 0)
        if left and (tail := _from(await chat.history(left - 1), id)):
            await chat.rewind(left - 1)
    return tail


async def _is_asked_again(chat: AsyncConversation, turn: TranscriptTurn, tail: list[Message]) -> bool:
    """Whether the tail begins with the turn's whole request, and the turn has tried to answer it."""
    request = tail[0].header
    if not (request.role == "user" and request.turn and request.seq <= turn.position + 1):
        return False
    if len(tail) > 1:
        return tail[1].role != "user" or tail[1].header.turn != request.turn
    return turn.status in ("error", "cancelled") and turn == await last_turn(chat)


def _from(history: list[Message], id: str) -> list[Message]:
    start = max((at for at, message in enumerate(history) if _id_of(message) == id), default=len(history))
    return list(filter(_id_of, history[start:]))


def _id_of(message: Message) -> str | None:
    return message.body["data"].get("id") if message.format == FORMAT else None


def _is_runs_own(state: State, id: str) -> bool:
    """Whether this run made the message. A run that was resumed cannot tell."""
    return GIVEN in state and id not in state[GIVEN]


def _has_question(messages: list[BaseMessage]) -> bool:
    return any(isinstance(message, HumanMessage) for message in messages)


def _is_one_reply(messages: list[Message]) -> bool:
    calls = {message.header.work for message in messages}
    return len(calls) == 1 and all(calls)


def _is_same(stored: Message, message: BaseMessage) -> bool:
    """A client, or other middleware, may give a reply an id of its own."""
    return _id_of(stored) == message.id or (isinstance(message, AIMessage) and _says(stored, message))


def _says(stored: Message, message: BaseMessage) -> bool:
    """Whether nothing was revised. Half a surrogate pair is U+FFFD in the log, and `?` in a checkpoint."""

    def said(version: Message) -> str:
        data = version.body["data"]
        fields = [version.role, data["content"], data.get("tool_calls")]
        return json.dumps(fields, ensure_ascii=False, sort_keys=True).replace("\ufffd", "?")

    return said(stored) == said(Message.of(dump(message), FORMAT))
