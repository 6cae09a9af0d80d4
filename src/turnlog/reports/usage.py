"""Tokens and cost, added up by group. All of this blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnlog import checks, prices
from turnlog.engine import families
from turnlog.engine.cataloguing import labels_of
from turnlog.engine.commit_loop import Engine
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.log.events import Usage
from turnlog.projections.records import moment
from turnlog.projections.selection import Selection
from turnlog.projections.tallies import CALLS
from turnlog.reports.scope import Scope
from turnlog.storage.catalog import Catalog, Subtotal

GROUPS = ("model", "day", "month", "owner", "purpose", "conversation")  # and `label:NAME`
_IN_EVERY_SUBTOTAL = ("model", "day", "month")
_LABEL = "label:"
_TRIES = 5


class UsageRow(Struct, frozen=True):
    group: dict[str, str | None]  # for each of `by`; a day is "2026-01-31", in UTC
    calls: int
    usage: Usage
    cost: float | None  # in US dollars; `None` if any of its tokens have no known price


class _Relabelled(Exception):
    """A label that was counted has changed before its text could be read."""


def usage(engine: Engine, selection: Selection, by: object, own_prices: object) -> list[UsageRow]:
    """One row for each group that has calls, in the order of the groups."""
    names, own = _checked(by), prices.checked(own_prices)
    columns = [name for name in names if name not in _IN_EVERY_SUBTOTAL]
    groups: dict[tuple[str | None, ...], list[Subtotal]] = defaultdict(list)
    parts = _subtotals(engine, selection, columns)
    roots = {}
    if "conversation" in columns:  # a sub-agent's calls count in its parent's row
        ids = sorted({part.group[columns.index("conversation")] for part in parts})
        roots = families.roots(engine.backend, [head for head, _ in engine.backend.heads(ids=ids)])
    for part in parts:
        day = moment(part.time).date().isoformat()
        facts = {
            "model": part.model,
            "day": day,
            "month": day[:7],
            **dict(zip(columns, part.group, strict=True)),
        }
        if roots:
            facts["conversation"] = roots.get(facts["conversation"], facts["conversation"])
        groups[tuple([facts[name] for name in names])].append(part)
    return [
        UsageRow(
            dict(zip(names, group, strict=True)),
            sum(part.calls for part in groups[group]),
            sum((part.usage for part in groups[group]), Usage()),
            _cost(groups[group], own),
        )
        for group in sorted(groups, key=lambda group: [(value is None, value) for value in group])
    ]


def _cost(parts: list[Subtotal], own: prices.Prices) -> float | None:
    costs = []
    for part in parts:
        if price := prices.price_of(
            part.model, prices=own, input_tokens=part.largest, time=moment(part.time)
        ):
            costs.append(price.cost(part.usage, part.calls))
        elif part.usage.total:
            return None
    return sum(costs) if costs else None


def _subtotals(engine: Engine, selection: Selection, columns: list[str]) -> list[Subtotal]:
    for _ in range(_TRIES):
        scope = Scope(engine, selection)
        try:
            stored = _stored(engine, scope, scope.catalog, columns) if scope.catalog else []
        except _Relabelled:
            continue
        return [*stored, *_uncatalogued(scope, columns)]
    raise TurnlogError(
        "BUSY", "labels keep changing while they are counted; try again, or run `turnlog reindex`"
    )


def _stored(engine: Engine, scope: Scope, catalog: Catalog, columns: list[str]) -> list[Subtotal]:
    tiers = prices.tiers()
    parts = catalog.subtotals(scope.selection, scope.skip, columns, tiers, ())
    if hourly := [
        model for model in {part.model for part in parts} if model and prices.varies_by_hour(model)
    ]:
        parts = catalog.subtotals(scope.selection, scope.skip, columns, tiers, hourly)
    texts: dict[object, str] = {}
    for n, name in enumerate(columns):
        if name.startswith(_LABEL):
            for term in {part.group[n] for part in parts} - {None}:
                holder, label = catalog.holder(term, scope.skip), name.removeprefix(_LABEL)
                texts[term] = labels_of(engine.log(holder, None)).get(label, "") if holder else ""
                if catalog.term(label, texts[term]) != term:
                    raise _Relabelled
    return [replace(part, group=tuple([texts.get(value, value) for value in part.group])) for part in parts]


def _uncatalogued(scope: Scope, columns: list[str]) -> Iterator[Subtotal]:
    for entry, tally in scope.uncatalogued(CALLS):
        facts = {"owner": entry.head.owner, "conversation": entry.head.id, "purpose": tally.purpose}
        group = [
            facts.get(name) if name in facts else entry.labels.get(name.removeprefix(_LABEL))
            for name in columns
        ]
        yield Subtotal(tuple(group), tally.model, tally.time, tally.input_tokens, tally.calls, tally.usage)


def _checked(by: object) -> list[str]:
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, Sequence) or len(names) > 8:
        raise InvalidOptions(
            f"by is {shown(by)}, and must be a list of at most 8 names, such as ['model', 'day']"
        )
    for name in names:
        if isinstance(name, str) and name.startswith(_LABEL):
            checks.label(name.removeprefix(_LABEL))
        elif name not in GROUPS:
            raise InvalidOptions(f"by has {shown(name)}, and takes {', '.join(GROUPS)} or label:NAME")
    return list(dict.fromkeys(names))
