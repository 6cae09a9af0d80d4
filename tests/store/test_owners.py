"""No sequence of one owner's operations reads or changes another's data."""

import json
import random
from collections import Counter, defaultdict
from contextlib import suppress

from tests.owners import OPERATIONS, Parent
from turnlog import Store, TurnlogError
from turnlog.importers import import_files

SEEDS, STEPS = range(3), 300
NEVER = {"STORE_DAMAGED", "STORAGE_FAILED"}  # the store is sound throughout


class World:
    """Two workers' stores, their owners, and what an auditor sees of them between steps."""

    def __init__(self, seed, stores, auditor, folder):
        self.rng, self.stores, self.auditor, self.folder = random.Random(seed), stores, auditor, folder
        self.owners = [
            Parent("alice-of-acme", "acmesecret", self),
            Parent("bob-of-zenith", "zenithsecret", self),
        ]
        self.listed, self.lines = {}, {}
        self.last_owner = {}
        self.counts = Counter()

    def ids_of(self, owner):
        return sorted(id for id, info in self.listed.items() if info.owner == owner)

    def event_ids(self, id, kind):
        headers = [line["header"] for line in self.lines.get(id, ()) if "header" in line]
        return [header["id"] for header in headers if header["kind"] == kind]

    def look(self):
        found = self.auditor.conversations()
        for info in found:  # it grows
            found += self.auditor.conversation(info.id).children()
        self.listed = {info.id: info for info in found}
        self.lines = defaultdict(list)
        for line in map(json.loads, b"".join(self.auditor.export(everything=True)).splitlines()):
            self.lines[line.get("conversation")].append(line)
        for id, info in self.listed.items():
            self.counts["an id changed hands"] += self.last_owner.get(id, info.owner) != info.owner
            self.last_owner[id] = info.owner

    def not_of(self, owner):
        """All that is stored for others: their entries in the list, and every byte of their logs."""
        return {id: (info, self.lines[id]) for id, info in self.listed.items() if info.owner != owner}

    def step(self):
        me, other = self.rng.sample(self.owners, 2)
        if self.rng.random() < 0.06:
            name, act = None, self.rng.choice([self.import_with_no_owner, self.erase_what_has_no_owner])
        else:
            name, act = me.name, self.rng.choice(OPERATIONS)
        before = self.not_of(name)
        try:
            shown = repr(act(me))
            self.counts[act.__name__] += 1
            self.counts["an owner read their own secret"] += me.secret in shown
        except TurnlogError as error:
            assert error.code not in NEVER, f"{act.__name__}: {error}"
            shown = f"{error} {vars(error)}"
            self.counts[error.code] += 1
        self.look()
        assert self.not_of(name) == before, f"{act.__name__} changed what is someone else's"
        kept = repr([self.lines[id] for id in self.ids_of(me.name)])
        for private in (other.name, other.secret):
            assert private not in shown, f"{act.__name__} showed {private}"
            assert private not in kept, f"{act.__name__} copied {private}"

    def import_with_no_owner(self, me):
        import_files(me.store, me.file())

    def erase_what_has_no_owner(self, me):
        for id in self.ids_of(None):
            me.store.erase(conversation=id)

    def end(self):
        for blocks, _ in (turn for owner in self.owners for turn in owner.open_turns):
            with suppress(TurnlogError):
                blocks.close()
        assert self.auditor.verify().problems == []


def play(seed, target, folder):
    with Store(target) as one, Store(target) as two, Store(target, readonly=True) as auditor:
        world = World(seed, [one, two], auditor, folder)
        try:
            for _ in range(STEPS):
                world.step()
        except AssertionError as error:
            error.add_note(f"with the seed {seed}")
            raise
        finally:
            world.end()
        return world.counts


def test_no_owner_reads_or_changes_what_is_anothers(new_target, tmp_path):
    counts = sum((play(seed, new_target(), tmp_path) for seed in SEEDS), Counter())
    happened = ["WRONG_OWNER", "CONVERSATION_EXISTS", "an id changed hands", "an owner read their own secret"]
    assert [name for name in (*happened, *(act.__name__ for act in OPERATIONS)) if counts[name] < 5] == []
