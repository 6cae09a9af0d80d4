"""The sources that a reply cites, in one shape whichever provider named them.

Anthropic and OpenAI put them inside the message. Gemini's come beside it, and are kept in its metadata.
"""

from collections.abc import Iterator

from msgspec import Struct

from turnlog.formats.gemini_parts import key_in
from turnlog.log.messages import Message
from turnlog.values import Json

GEMINI_FIELDS = ("groundingMetadata", "citationMetadata")  # of a candidate


class Citation(Struct, frozen=True, kw_only=True):
    """A source for a part's text. All of it comes from a model, so check `url` before you link to it."""

    url: str | None = None
    title: str | None = None  # of a page or a document, or a file's name
    quote: str | None = None  # the source's own words
    file_id: str | None = None
    start: int | None = None  # `part.text[start:end]` is what it supports
    end: int | None = None
    raw: Json = {}  # in the provider's own words


def citations(message: Message) -> dict[int, list[Citation]]:
    """A message's citations, by the index of the part that has them."""
    is_grounded = message.format == "gemini" and message.wire_metadata is not None
    if message.role != "assistant" or not (is_grounded or b"itation" in message.wire):
        return {}
    texts = {index: part.text for index, part in enumerate(message.parts) if part.kind == "text"}
    found: dict[int, list[Citation]] = {}
    for index, citation in _beside(message.metadata, texts) if is_grounded else _inside(message.body, texts):
        found.setdefault(index, []).append(citation)
    return found


def _inside(body: Json, texts: dict[int, str]) -> Iterator[tuple[int, Citation]]:
    body = _object(body, "data") or body  # LangChain keeps a provider's blocks one level down
    blocks = [block for block in _objects(body, "content") if isinstance(block.get("text"), str)]
    parts = iter(texts.items())
    for block in blocks:
        if part := next((part for part in parts if part[1] == block["text"]), None):
            for cited in (*_objects(block, "citations"), *_objects(block, "annotations")):
                yield part[0], _citation(cited, *_range(cited, part[1]))
    for cited in _objects(body, "annotations") if texts else ():  # Chat Completions
        index = min(texts)
        yield index, _citation(cited, *_range(_object(cited, "url_citation"), texts[index]))


def _range(cited: Json, text: str) -> tuple[int, int]:
    """OpenAI gives a range of the text, or one place in it. Anthropic cites for a whole block."""
    start = _number(cited, "start_index", _number(cited, "index", 0))
    end = _number(cited, "end_index", _number(cited, "index", len(text)))
    return min(start, len(text)), min(end, len(text))


def _beside(metadata: Json, texts: dict[int, str]) -> Iterator[tuple[int, Citation]]:
    if not texts:
        return
    grounding, recited = (_object(metadata, name) for name in GEMINI_FIELDS)
    chunks = _objects(grounding, "groundingChunks")
    unused = dict(enumerate(chunks))
    for support in _objects(grounding, "groundingSupports"):
        index, start, end = _segment(_object(support, "segment"), texts)
        numbers = support.get(key_in(support, "groundingChunkIndices"))
        for number in numbers if isinstance(numbers, list) else ():
            if type(number) is int and 0 <= number < len(chunks):
                unused.pop(number, None)
                yield index, _citation(chunks[number], start, end)
    for chunk in unused.values():
        yield max(texts), _citation(chunk, None, None)
    for cited in (*_objects(recited, "citationSources"), *_objects(recited, "citations")):
        index, start, end = _segment(cited, texts)
        yield index, _citation(cited, start, end)


def _segment(segment: Json, texts: dict[int, str]) -> tuple[int, int | None, int | None]:
    """A part, and a range of its characters. Gemini counts bytes, and a stream's parts have been joined."""
    index = _number(segment, "partIndex", 0)
    index = index if index in texts else min(texts)
    data = texts[index].encode(errors="replace")
    start, end = (
        len(data[: _number(segment, name, 0)].decode(errors="ignore")) for name in ("startIndex", "endIndex")
    )
    said = _text(segment, "text")
    if said and texts[index][start:end] != said:
        for other, text in texts.items():
            if said in text:
                return other, text.index(said), text.index(said) + len(said)
        return index, None, None
    return (index, start, end) if start < end else (index, None, None)


def _citation(cited: Json, start: int | None, end: int | None) -> Citation:
    kinds = ("url_citation", "web", "retrievedContext", "maps", "image")
    source = next(filter(None, (_object(cited, kind) for kind in kinds)), cited)
    return Citation(
        url=_text(source, "url", "uri", "sourceUri", "source"),
        title=_text(source, "title", "document_title", "filename"),
        quote=_text(source, "cited_text", "text"),
        file_id=_text(source, "file_id"),
        start=start,
        end=end,
        raw=cited,
    )


# Nothing checked these fields as they were stored, so a value of the wrong type counts as missing.


def _object(holder: Json, name: str) -> Json:
    value = holder.get(key_in(holder, name))
    return value if isinstance(value, dict) else {}


def _objects(holder: Json, name: str) -> list[Json]:
    value = holder.get(key_in(holder, name))
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _text(holder: Json, *names: str) -> str | None:
    found = (holder.get(key_in(holder, name)) for name in names)
    return next((value for value in found if value and isinstance(value, str)), None)


def _number(holder: Json, name: str, default: int) -> int:
    value = holder.get(key_in(holder, name))
    return value if type(value) is int and value >= 0 else default
