"""One conversation in the viewer, and what that page asks for."""

from urllib.parse import quote, urlencode

from turnlog import Conversation, Store, TurnlogError
from turnlog.inspector.exchange import Query, Response, as_json
from turnlog.viewer.collecting import collect, version_of, whole_request
from turnlog.viewer.page import page
from turnlog.viewer.window import Place

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/avif")  # none of them runs scripts


def chat_page(store: Store, query: Query) -> Response:
    chat = _chat(store, query)
    if "call" not in query:
        return Response(page(collect(chat, _place(query)), served=True).encode())
    # Only the whole log tells a call's number, so this is asked for only when a reader gives one.
    calls, number = chat.calls(), query.number("call")
    if not 0 < number <= len(calls):
        raise TurnlogError("NOT_FOUND", f"there is no call {number}; the conversation has {len(calls):,}")
    call = calls[number - 1]
    address = f"chat?{urlencode({'id': chat.id, 'at': call.position})}#{call.id}"
    return Response(b"", status=303, headers={"Location": address})


def data(store: Store, query: Query) -> Response:
    """The page's data again, `unless` it is still at that version."""
    chat = _chat(store, query)
    return as_json({} if version_of(chat) == query.get("unless") else collect(chat, _place(query)))


def request(store: Store, query: Query) -> Response:
    return as_json(whole_request(_chat(store, query), query.number("at")))


def hits(store: Store, query: Query) -> Response:
    return as_json(_chat(store, query).search(query.get("q", ""), limit=query.number("limit")))


def file(store: Store, query: Query) -> Response:
    """The sender chose its name and type. So anything but a plain picture is only ever a download."""
    found = _chat(store, query).file(query.get("part", ""))
    headers = {"Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'"}
    if found.media_type in _IMAGES:
        return Response(found.data, found.media_type, headers=headers)
    headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote((found.name or 'file')[:200], '')}"
    return Response(found.data, "application/octet-stream", headers=headers)


def _chat(store: Store, query: Query) -> Conversation:
    return store.conversation(query.get("id", ""))


def _place(query: Query) -> Place:
    return Place(before=query.number("before"), after=query.number("after"), at=query.number("at"))
