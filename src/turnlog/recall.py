"""A tool with which a model finds what compaction has taken out of its own context."""

import re
from collections.abc import Callable, Mapping, Sequence
from math import ceil

from turnlog import formats, words
from turnlog.api.conversation import AsyncConversation
from turnlog.api.sync.conversation import Conversation
from turnlog.errors import TurnlogError, shown
from turnlog.log.derivation import stands_for
from turnlog.log.events import ExcludeHeader, Header, MessageHeader, MirrorHeader
from turnlog.log.format_table import FormatName
from turnlog.log.messages import Flag, Message
from turnlog.projections import recalled
from turnlog.projections.records import Event
from turnlog.search.searching import MAX_QUERY, Hit
from turnlog.values import Json

NAME = "recall"

_DESCRIPTION = (
    "Get the exact wording of earlier parts of this conversation that have been summarised, shortened or "
    "dropped. Search with `query`, or fetch one message or tool result whole with `handle`. Use it when you "
    "need a detail that you can no longer see."
)
_QUERY = "One to three distinctive words. A message is found only if it has all of them, spelt the same."
_HANDLE = (
    "A message's handle, such as #12, or the position that a search gave. It takes the place of a query."
)
_PAGE = "Which page of a long message to fetch. The first is 1."
_NO_MESSAGE = "No message that you may read has that handle. Search with a query instead."
_NOTHING = "No earlier message that you cannot see has all of those words. Try fewer words, or others."
_BAD_QUERY = 'Give "query" as a few words of text, or "handle" as # and a number with "page" as a number.'
_SHOWN = 5  # messages
_WIDTH = 1200  # characters of each
_PAGE_SIZE = 8000  # characters
_SPARE = 200  # hits beyond the size of the context, since some are not for the model

_DEFINITIONS: dict[str, Callable[[Json, Json], Json]] = {
    "openai-chat": lambda named, schema: {"type": "function", "function": {**named, "parameters": schema}},
    "openai-responses": lambda named, schema: {
        "type": "function",
        **named,
        "parameters": schema,
        "strict": False,
    },
    "anthropic": lambda named, schema: {**named, "input_schema": schema},
    "gemini": lambda named, schema: {"functionDeclarations": [{**named, "parameters": schema}]},
}


def tool(format: FormatName = "openai-chat") -> Json:
    """The tool's definition, as one item of a request's `tools`."""
    if format not in formats.NAMES:
        known = ", ".join(formats.NAMES)
        raise TurnlogError(
            "UNKNOWN_FORMAT", f"{shown(format)} is not a provider's format; use one of {known}"
        )
    properties = {
        "query": {"type": "string", "description": _QUERY},
        "handle": {"type": "string", "description": _HANDLE},
        "page": {"type": "integer", "description": _PAGE},
    }
    schema = {"type": "object", "properties": properties}
    return _DEFINITIONS[format]({"name": NAME, "description": _DESCRIPTION}, schema)


def run(chat: Conversation, arguments: Mapping[str, object]) -> str:
    """The result of a call of the tool. Arguments that make no sense get a result that tells the model so."""
    if wanted := _wanted_page(arguments):
        return _page(*wanted, chat.history(), chat.events(wanted[0]))
    if (query := _query(arguments)) is None:
        return _BAD_QUERY
    seen = chat.context().messages
    if not (hits := _unseen(chat.search(query, limit=len(seen) + _SPARE), seen)):
        return _NOTHING
    return _answer(query, hits, chat.history(), chat.events(min(hits)))


async def run_async(chat: AsyncConversation, arguments: Mapping[str, object]) -> str:
    """`run`, for a conversation of an `AsyncStore`."""
    if wanted := _wanted_page(arguments):
        return _page(*wanted, await chat.history(), await chat.events(wanted[0]))
    if (query := _query(arguments)) is None:
        return _BAD_QUERY
    seen = (await chat.context()).messages
    if not (hits := _unseen(await chat.search(query, limit=len(seen) + _SPARE), seen)):
        return _NOTHING
    return _answer(query, hits, await chat.history(), await chat.events(min(hits)))


def _query(arguments: object) -> str | None:
    query = arguments.get("query") if isinstance(arguments, Mapping) else None
    return query if isinstance(query, str) and query.strip() and len(query) <= MAX_QUERY else None


def _wanted_page(arguments: object) -> tuple[int, int] | None:
    """A position and a page. Models give numbers as text too, and fill arguments that they do not use."""
    if not isinstance(arguments, Mapping):
        return None
    given = (arguments.get("handle"), arguments.get("page") or 1)
    handle, page = (re.fullmatch(r"\s*#?([1-9][0-9]{0,8})(\.0)?\s*", str(value)) for value in given)
    return (int(handle[1]), int(page[1])) if handle and page else None


def _page(position: int, page: int, history: list[Message], later: list[Event]) -> str:
    messages = [message for message in _readable(history, later) if message.position >= position]
    if not messages or messages[0].position != position:
        return _NO_MESSAGE
    text = recalled.whole_text(messages[0])
    pages = max(1, ceil(len(text) / _PAGE_SIZE))
    if page > pages:
        return f"The last page of #{position} is page {pages}."
    place = f"Page {page} of {pages}, word for word."
    if messages[1:]:
        place += f" The next message is #{messages[1].position}."
    return recalled.page(messages[0], place, text[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE])


def _unseen(hits: list[Hit], context: Sequence[Message]) -> set[int]:
    return {hit.position for hit in hits} - {message.position for message in context}


def _readable(history: list[Message], later: list[Event]) -> list[Message]:
    """The live branch, less what was redacted and what these events exclude, whole or in part."""
    headers: dict[int, Header] = {message.position: message.header for message in history}
    headers |= {event.seq: event.header for event in later}

    def header_at(position: int) -> Header:  # an event that has not been read is not among the hits
        return headers.get(position) or MessageHeader(seq=position)

    targets = [header.target for header in headers.values() if isinstance(header, ExcludeHeader)]
    targets += [
        at for header in headers.values() if isinstance(header, MirrorHeader) for at in header.targets
    ]
    excluded = {stands_for(header_at(target), header_at).seq for target in targets}
    return [m for m in history if m.position not in excluded and not m.header.flags & Flag.ERASED]


def _answer(query: str, hits: set[int], history: list[Message], later: list[Event]) -> str:
    found = {m.position: m for m in _readable(history, later) if m.position in hits and not _is_recall(m)}
    wanted = words.Query(query)
    quotes = [
        recalled.quotation(message, wanted.excerpt(words.searched_text(message), _WIDTH))
        for message in list(found.values())[-_SHOWN:]
    ]
    if len(found) > _SHOWN:
        quotes.insert(0, "(Older messages match too. Add a word to reach them.)")
    return "\n\n".join([recalled.HEADING, *quotes]) if quotes else _NOTHING


def _is_recall(message: Message) -> bool:
    """An earlier use of this tool, which would crowd out what it quoted."""
    return all(
        (part.kind, part.name) == ("tool_call", NAME)
        or (part.kind == "tool_result" and recalled.HEADING in part.text)
        for part in message.parts
        if part.kind != "thinking"
    )
