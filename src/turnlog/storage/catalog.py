"""The catalog: derived tables that answer questions across conversations, and the change feed.

A commit only marks its conversation as behind, so writers pay nothing for it. A reader first brings the
catalog up to date, and that gives each conversation that has moved the feed's next number. Numbers are thus
given only to what is committed, in the order in which they can be seen, whatever order the commits began in.

The catalog holds nothing that a person wrote. A label is a salted **term**, and so is the owner, which is the
label with no name. The queries are the same on both back ends. Their numbers are written into the statement,
and their text is bound.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any, ClassVar

from msgspec import Struct

from turnlog import values
from turnlog.log.events import Usage
from turnlog.log.rows import Head
from turnlog.projections.selection import Selection
from turnlog.projections.tallies import CALLS, Tally

OWNER = ""  # the name of the label that stands for the owner
Place = tuple[int, int, int]  # of a tally in its list: its time, its conversation's key and its position

TALLY = ", ".join(Tally.__struct_fields__)
_TALLY_OF_T = ", ".join(f"t.{name}" for name in Tally.__struct_fields__)
_COUNTS = ("calls", *Usage.__struct_fields__)
_SUMS = ", ".join(f"CAST(sum({name}) AS bigint)" for name in _COUNTS)
_COLUMNS = {"purpose": "t.purpose", "owner": "c.owner", "conversation": "c.id"}
_DAY, _HALF_HOUR = 86_400_000_000, 1_800_000_000


class Entry(Struct, frozen=True):
    """What the catalog should hold of a conversation as of `head`."""

    head: Head
    after: int  # the tallies are of the events past this position; with 0, they replace all that are there
    labels: Mapping[str, str]  # all of them
    tallies: Sequence[Tally]

    @property
    def labelled_after(self) -> int:
        """The tallies past this position must be filed under the labels: all, if those may have changed."""
        return 0 if self.head.details > self.after else self.after


class Numbered(Struct, frozen=True):
    """A row of the change feed. An erased conversation is at position 0."""

    number: int
    id: str
    position: int


class Subtotal(Struct, frozen=True):
    """Calls of one group that all have one price."""

    group: tuple[Any, ...]
    model: str | None
    time: int
    largest: int  # of their prompts, in tokens
    calls: int
    usage: Usage


class Catalog(ABC):
    prefix: ClassVar[str]  # of each table's name
    join: ClassVar[str]  # an inner join, which keeps the written order where the planner needs telling
    fence: ClassVar[str] = ""  # ends a subquery that the planner should not look into

    secret = b""  # of an encrypted store, without which nobody can try labels against the terms
    is_half_keyed = False  # it was opened read-only while it was being encrypted
    _found = False

    @property
    def exists(self) -> bool:
        """It does not in a read-only store of an earlier format, until another process migrates that."""
        self._found = self._found or self._has_tables()
        return self._found and not self.is_half_keyed

    @property
    def store_id(self) -> str:
        return blake2b(self._salt, digest_size=4).hexdigest()

    @abstractmethod
    def _has_tables(self) -> bool: ...

    @abstractmethod
    def behind(self) -> list[tuple[Head, int]]:
        """The conversations that have moved, and the position up to which each is in the catalog."""

    @abstractmethod
    def fill(self, entries: Sequence[Entry], *, force: bool = False) -> None:
        """Store entries. An erased conversation's is passed over, and unless forced so is an outdated one."""

    def unnumbered_erasures(self) -> list[str]:
        """The ids of erased conversations that are not yet in the feed, which `number_erasures` mends."""
        return []

    def number_erasures(self, id: str) -> None:  # noqa: B027 (only some back ends put it off)
        pass

    @abstractmethod
    def changes(self, after: int, limit: int) -> list[Numbered]: ...

    @abstractmethod
    def expired(self) -> list[str]:
        """The ids of the conversations that have a lease which has run out. It needs no catalog."""

    @abstractmethod
    def _rows(self, sql: str, *texts: str) -> list[Any]:
        """Run a query whose parameters are `$1` and so on."""

    @abstractmethod
    def _same(self, one: str, other: str) -> str:
        """The condition that rows under two aliases are of one conversation. `c` is its own row."""

    @cached_property
    def _salt(self) -> bytes:
        return bytes(self._rows(f"SELECT salt FROM {self.prefix}catalog")[0][0])

    def term(self, name: str, value: str | None = None) -> int:
        """What stands for a label, or for its name alone."""
        digest = blake2b(values.encode([name, value]), key=self._salt + self.secret, digest_size=8).digest()
        return int.from_bytes(digest) >> 1

    def terms(self, entry: Entry) -> list[tuple[int, int]]:
        owned = {} if entry.head.owner is None else {OWNER: entry.head.owner}
        return [
            (self.term(name), self.term(name, value)) for name, value in {**entry.labels, **owned}.items()
        ]

    def labelled(self, term: int, before: tuple[int, str], limit: int) -> list[tuple[int, str]]:
        """The `updated` and the id of the conversations that have a label, falling, from below `before`."""
        return self._rows(
            f"""SELECT l.updated, c.id FROM {self.prefix}labels l {self._conversation_of("l")}
                WHERE l.term = {term} AND l.updated <= {before[0]} AND (l.updated < {before[0]} OR c.id < $1)
                ORDER BY l.updated DESC, c.id DESC LIMIT {limit}""",
            before[1],
        )

    def page(
        self,
        list_: int,
        selection: Selection,
        skip: Collection[int],
        kind: str | None,
        before: Place,
        limit: int,
    ) -> list[tuple[str, int, Tally]]:
        """A list's newest tallies, each with its conversation's id and key, but for the keys in `skip`."""
        tables, where, first = self._selected(list_, selection, skip, with_tallies=bool(kind))
        order = [f"{first}.{name}" for name in ("time", "key", "position")]
        # The page is picked before the joins that only fill it in, so the planner has no reason to sort more.
        found = self._rows(
            f"""SELECT c.id, c.key, {_TALLY_OF_T} FROM (
                    SELECT {first}.* FROM {tables} WHERE {where} AND ({", ".join(order)}) < {before}
                    {"AND t.kind = $1" if kind else ""} ORDER BY {" DESC, ".join(order)} DESC LIMIT {limit}
                ) p {self._tally_of("p")} {self._conversation_of("p")}
                ORDER BY p.time DESC, p.key DESC, p.position DESC""",
            *filter(None, [kind]),
        )
        return [(id, key, Tally(*row)) for id, key, *row in found]

    def subtotals(
        self,
        selection: Selection,
        skip: Collection[int],
        by: Sequence[str],
        tiers: Sequence[int],
        hourly: Sequence[str],
    ) -> list[Subtotal]:
        """Sums by each of `by`, which is a purpose, an owner, a conversation or `label:NAME`, as its term.

        They are split further by all that a price depends on: the model, the day, which of the `tiers` the
        prompt's size is in, and for the `hourly` models the half hour.
        """
        tables, where, _ = self._selected(CALLS, selection, skip, with_tallies=True)
        if {"owner", "conversation"} & set(by):
            tables += self._conversation_of("t")
        columns = [_COLUMNS.get(name, f"g{n}.term") for n, name in enumerate(by)]
        for n, name in enumerate(by):
            if name not in _COLUMNS:
                tables += self._label("LEFT JOIN", "t", f"g{n}", name.removeprefix("label:"))
        period = f"t.time / {_DAY} * {_DAY}"
        if hourly:
            models = ", ".join(f"${n + 1}" for n in range(len(hourly)))
            period = (
                f"CASE WHEN t.model IN ({models}) THEN t.time / {_HALF_HOUR} * {_HALF_HOUR} ELSE {period} END"
            )
        # The tier is added to the period's microseconds, since each further key slows the sort.
        cases = " ".join(f"WHEN t.input_tokens <= {size} THEN {n}" for n, size in enumerate(tiers))
        period += f" + CASE {cases} ELSE {len(tiers)} END" if tiers else ""
        keys = {f"k{n}": key for n, key in enumerate([period, "t.model", *columns])}
        named = ", ".join(
            [*(f"{key} AS {name}" for name, key in keys.items()), *(f"t.{name}" for name in _COUNTS)]
        )
        found = self._rows(
            f"""SELECT {", ".join(keys)}, max(input_tokens), {_SUMS}
                FROM (SELECT {named} FROM {tables} WHERE {where} {self.fence}) t
                GROUP BY {", ".join(keys)}""",
            *hourly,
        )
        n = len(by)
        return [
            Subtotal(tuple(rest[:n]), model, time, rest[n], rest[n + 1], Usage(*rest[n + 2 :]))
            for time, model, *rest in found
        ]

    def holder(self, term: int, skip: Collection[int]) -> str | None:
        """The id of a conversation that has a label, from whose log its text can be read."""
        tables = f"{self.prefix}labels l {self._conversation_of('l')}"
        found = self._rows(f"SELECT c.id FROM {tables} WHERE l.term = {term} {_skipping('l', skip)} LIMIT 1")
        return found[0][0] if found else None

    def _selected(
        self, list_: int, selection: Selection, skip: Collection[int], *, with_tallies: bool
    ) -> tuple[str, str, str]:
        """The tables and the condition of a selection's tallies `t`, and the alias of the one to order by."""
        owned = {} if selection.owner is None else {OWNER: selection.owner}
        required = [*owned.items(), *selection.required_labels.items()]
        tables, first, where = f"{self.prefix}tallies t", "t", []
        if required:
            tables = f"{self.prefix}labelled_tallies d {self._tally_of('d') if with_tallies else ''}"
            first, where = "d", [f"d.term = {self.term(*required[0])}"]
        for n, (name, value) in enumerate(required[1:]):
            tables += (
                self._label(self.join, first, f"r{n}", name) + f" AND r{n}.term = {self.term(name, value)}"
            )
        for n, name in enumerate(name for name, wanted in selection.labels.items() if wanted is None):
            tables += self._label("LEFT JOIN", first, f"a{n}", name)
            where.append(f"a{n}.term IS NULL")
        where.append(f"{first}.list = {list_}")
        where.append(f"{first}.time >= {selection.since} AND {first}.time < {selection.until}")
        return tables, " AND ".join(where) + _skipping(first, skip), first

    def _label(self, join: str, of: str, alias: str, name: str) -> str:
        same = self._same(of, alias)
        return f" {join} {self.prefix}labels {alias} ON {same} AND {alias}.name = {self.term(name)}"

    def _tally_of(self, alias: str) -> str:
        place = " AND ".join(f"t.{name} = {alias}.{name}" for name in ("list", "time", "key", "position"))
        return f" {self.join} {self.prefix}tallies t ON {self._same(alias, 't')} AND {place}"

    def _conversation_of(self, alias: str) -> str:
        return f" {self.join} {self.prefix}conversations c ON {self._same(alias, 'c')}"


def _skipping(alias: str, keys: Collection[int]) -> str:
    return f" AND {alias}.key NOT IN ({', '.join(map(str, keys))})" if keys else ""
