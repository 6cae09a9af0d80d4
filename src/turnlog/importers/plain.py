"""Plain layouts: request bodies of any format, and lists of messages, as JSON or JSON Lines."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import Any

from turnlog import Message, formats
from turnlog.errors import TurnlogError
from turnlog.importers import app_fields
from turnlog.importers.reading import Damage, Value, values
from turnlog.importers.source import Found, Source, at, usable_id
from turnlog.ingest.entries import Entry, ImportedDetails, ImportedMessage

_HISTORIES = ("messages", "input", "contents")
_ANSWERS = ("choices", "output", "content", "candidates")
_ITEM_FIELDS = ("call_id", "encrypted_content", "summary")  # of Responses items that have no role
_SHAPES = (
    'a conversation must be {"messages": [...]}, a request body with `input` or `contents`, '
    "or a list of messages"
)


def recognises(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and _is_message(value[0])
    return _request(value) is not None or _is_message(value)


def _request(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict) and isinstance(value.get("request"), dict):
        value = value["request"]
    is_request = isinstance(value, dict) and "role" not in value and "call_id" not in value
    return value if is_request and any(name in value for name in _HISTORIES) else None


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return "role" in value or "parts" in value or ("type" in value and any(f in value for f in _ITEM_FIELDS))


def read(source: Source) -> Iterator[Found]:
    """Raises `Damage` at the first fault."""
    given = _conversations(source)
    ahead = [item for item in (next(given, None), next(given, None)) if item]
    # A JSON Lines file may grow, and its first conversation must then keep its id.
    lines = source.name.lower().endswith((".jsonl", ".ndjson")) and not any(loose for *_, loose in ahead)
    for number, (value, line, _) in enumerate(chain(ahead, given), 1):
        fields = value if isinstance(value, dict) else {}
        id = usable_id(fields.get("id"))
        entries = _entries(source, value, line)
        if not entries:
            source.skip("empty conversations")
            continue
        if isinstance(title := fields.get("title"), str):
            entries.append(ImportedDetails(title))
        numbered = f"{source.stem}-{number}" if lines or len(ahead) > 1 else source.stem
        yield Found(id or numbered, entries, named=id is not None)


def _conversations(source: Source) -> Iterator[tuple[Any, int, bool]]:
    """Each conversation, its line, and whether it is spread over the file a message a line."""
    for array, group in groupby(values(source.file), lambda item: item.array):
        first = next(group)
        items = chain([first], group)  # noqa: B031 (it goes on after the first)
        if isinstance(first.value, list) or _request(first.value) is not None:
            yield from ((item.value, item.line, False) for item in items)
        elif array or _is_message(first.value):
            yield _Listed(items), first.line, not array
        else:
            raise Damage(first.line, _SHAPES)


class _Listed(list[Any]):
    """A list of messages that knows the line of each."""

    def __init__(self, items: Iterator[Value]) -> None:
        self.lines = []
        for item in items:
            self.append(item.value)
            self.lines.append(item.line)


def _entries(source: Source, value: Any, line: int) -> list[Entry]:
    request = value if isinstance(value, list) else _request(value)
    if request is None:
        raise Damage(line, _SHAPES)
    sent, extras = _without_app_fields(request)
    try:
        format = source.format or formats.recognise(sent)
        messages = formats.read_request(sent, format)
        extras = [{}] * (len(messages) - len(extras)) + extras  # a separate system prompt has none
        entries: list[Entry] = [
            app_fields.entry(source, str(index), message, extra)
            for index, (message, extra) in enumerate(zip(messages, extras, strict=False))
        ]
    except TurnlogError as error:
        index = error.message.partition(":")[0].removeprefix("message ")
        if isinstance(value, _Listed) and index.isdecimal():
            line = value.lines[int(index)]
        raise Damage(line, error.message, error.code) from None
    if isinstance(request, dict):
        provider = formats.get(format)
        read = {"id", "title", "request", "response", provider.history_field}
        if messages and len(messages) > _length(request[provider.history_field]):
            read.update(provider.system_fields)
        for name in {*value, *request} - read:
            source.skip(f"`{name}` fields")
        entries += _answer(source, value.get("response"), line, format, messages)
    return entries


def _answer(source: Source, response: Any, line: int, format: str, sent: list[Message]) -> list[Entry]:
    """The model's answer to a logged request. A request of text alone may not tell the response's format."""
    if not response:
        return []
    if isinstance(response, str):
        response = {"role": "assistant", "content": response}
    body = at(response, "body") or response  # a log of HTTP has the status beside it
    is_compaction = at(body, "object") == "response.compaction"  # the request's messages again, encrypted
    if is_compaction or any(at(body, field) == [] for field in _ANSWERS):
        source.skip("responses with no answer")
        return []
    for name in dict.fromkeys((format, *formats.NAMES)) if isinstance(body, dict) else ():
        with suppress(TurnlogError):
            reply = formats.get(name).reply(body)
            said = [formats.parse(item, name) for item in reply.bodies]
            if reply.error:
                source.skip("failed responses")
                return []
            if said and all(message.role != "user" for message in said):
                if [message.parts for message in said] == [message.parts for message in sent[-len(said) :]]:
                    return []  # the history already ends with it
                return [
                    ImportedMessage(str(len(sent) + index), message, usage=None if index else reply.usage)
                    for index, message in enumerate(said)
                ]
    source.unknown(line, "`response` fields", response)
    return []


def _without_app_fields(request: Any) -> tuple[Any, list[dict[str, Any]]]:
    """A request or a list as an API would take it, and what an app had added to each of its messages."""
    history = request if isinstance(request, list) else request.get("messages")
    if not isinstance(history, list) or not any(map(app_fields.are_in, history)):
        return request, []
    pairs = [app_fields.split(body) if app_fields.are_in(body) else (body, {}) for body in history]
    bodies = [body for body, _ in pairs]
    return bodies if history is request else request | {"messages": bodies}, [extra for _, extra in pairs]


def _length(history: list[Any] | str) -> int:
    return 1 if isinstance(history, str) else len(history)
