"""The pages about the whole store: the list, search, usage and failures."""

import time
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, Protocol
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from turnlog import Store
from turnlog.inspector import charts
from turnlog.inspector.exchange import FILTERS, Query, Response
from turnlog.log.events import MessageHeader, position_of
from turnlog.log.spans import forwards
from turnlog.projections.outline import preview
from turnlog.projections.stored import as_message
from turnlog.projections.tallies import unless_damaged
from turnlog.viewer.page import asset, policy_for
from turnlog.viewer.window import log_of

PAGE = 25  # rows
_MOST_HITS = 1000
_OPENING = 8  # the events among which a conversation's first words are looked for
_SLOW = 2  # seconds, after which a page tells how to make it quicker
_GROUPS = ("model", "owner", "purpose")


class _Listed(Protocol):
    @property
    def cursor(self) -> str: ...


def conversations(store: Store, query: Query) -> Response:
    found = store.conversations(**query.selection(), limit=PAGE + 1, after=query.get("after"))
    rows = [(info, info.title or _opening(store, info.id) or info.id) for info in found[:PAGE]]
    return _page("conversations", query, rows=rows, more=_next(found))


def search(store: Store, query: Query) -> Response:
    limit = min(query.number("limit") or 2 * PAGE, _MOST_HITS)
    hits = store.search(query["q"], **query.selection(), limit=limit + 1) if "q" in query else []
    names = _names(store, [hit.conversation for hit in hits])
    more = 4 * limit if limit < _MOST_HITS else None
    return _page("search", query, hits=hits[:limit], names=names, is_cut=len(hits) > limit, more=more)


def failures(store: Store, query: Query) -> Response:
    words: dict[str, Any] = query.selection() | {"kind": query.get("kind")}
    found = store.failures(**words, limit=PAGE + 1, after=query.get("after"))
    names = _names(store, [failure.conversation for failure in found])
    return _page("failures", query, failures=found[:PAGE], names=names, more=_next(found))


def usage(store: Store, query: Query) -> Response:
    by = query.get("by", "model")
    rows = store.usage(by=["day", by, "model"], **query.selection())
    groups = charts.totals(rows, by)
    return _page(
        "usage",
        query,
        by=by,
        choices=dict.fromkeys([*_GROUPS, by]),
        total=charts.Total.of("", rows),
        groups=groups,
        charts=charts.over_time(rows, by, groups),
    )


def error_page(code: str, message: str, status: int) -> Response:
    return Response(_page("error", Query(), code=code, message=message).body, status=status)


def _next(found: Sequence[_Listed]) -> str | None:
    return found[PAGE - 1].cursor if len(found) > PAGE else None


def _names(store: Store, ids: list[str]) -> dict[str, str]:
    names = {id: id for id in ids}
    for id in names:
        with unless_damaged():
            names[id] = store.conversation(id).info().title or _opening(store, id) or id
    return names


def _opening(store: Store, id: str) -> str:
    """The words that the first reply answered stand for a title. Programs put their own before those."""
    words = ""
    with unless_damaged():
        log = log_of(store.conversation(id)).without_files()
        for record in forwards(log, 1, min(_OPENING, log.head.position)):
            if type(header := record.header) is not MessageHeader:
                continue
            if header.role == "user":
                words = preview(as_message(header, record.body))
            elif words and header.role == "assistant":
                break
    return words


def _page(name: str, query: Query, **values: object) -> Response:
    is_slow = time.monotonic() - query.began > _SLOW
    is_filtered = any(filter in query for filter in FILTERS)
    template = _templates().get_template(f"{name}.html")
    return Response(
        template.render(values, page=name, query=query, is_slow=is_slow, is_filtered=is_filtered).encode()
    )


def _chat_address(id: str, event: str = "") -> str:
    at = f"&at={position_of(event)}#{event}" if event else ""
    return f"chat?{urlencode({'id': id})}{at}"


def _local(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")


@cache
def _templates() -> Environment:
    loader = PackageLoader("turnlog.inspector", "assets")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, auto_reload=False)
    style = asset("theme.css") + loader.get_source(templates, "overview.css")[0]
    policy = f"{policy_for(style)}; form-action 'self'; img-src data:"
    templates.globals |= {"style": style, "policy": policy, "chat_address": _chat_address}
    templates.filters |= {
        "local": _local,
        "n": "{:,}".format,
        "short": charts.short,
        "dollars": charts.dollars,
    }
    return templates
