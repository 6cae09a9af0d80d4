"""Writes the store in tests/fixtures that holds later releases to this format, and what it must give.

python scripts/fixture.py [FOLDER]

Run it once, as a format version is released, and never write those files again. Until then the tests run it
with a folder of their own.
"""

import copy
import json
import logging
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.formats.samples import FORMATS
from tests.loopback import Say, spell
from tests.scripted import assistant, chunk, user
from tests.test_fixture import FOLDER, observed
from turnlog import Compacted, Compaction, Conversation, Message, PromptCompactor, Store, Turn, Usage
from turnlog.importers import ImportedBranch, ImportedCompaction, ImportedDetails, ImportedMessage
from turnlog.log.events import FORMAT_VERSION

TOOLS = [{"name": "lookup", "description": "Finds an order."}]
sent: dict[str, object] = {}  # by call: the request as its caller had it


def ask(turn: Turn, format: str, said: Say, **options: object) -> None:
    with turn.call(format, model="small", system="Be brief.", tools=TOOLS, **options) as call:
        sent[call.id] = copy.deepcopy(call.request)
        for piece in spell(format, said, call.request, len(sent))[1]:
            call.feed(piece)


def tool_loop(chat: Conversation) -> None:
    with chat.turn("Where is order 7? 注文はどこ？ 📦", key="order-7") as turn:
        ask(turn, chat.format, Say("Let me look.", [("lookup", {"order": 7})], "It needs the tool."))
        turn.pause()
    chat.enqueue("It is a gift.")
    with chat.resume(turn.id) as turn:
        with turn.tool(turn.pending()[0]) as tool:
            tool.complete({"status": "shipped"})
        ask(turn, chat.format, Say("It has shipped."))
    with chat.turn("Is another model of the same mind?") as turn:
        ask(turn, FORMATS[FORMATS.index(chat.format) - 1], Say("It is."))


def edits(chat: Conversation) -> None:
    chat.append([user("My door code is 4711."), assistant("Noted.")], key="greeting")
    chat.update(title="Doors", data={"mood": "calm"})
    with chat.turn("Name a colour.") as turn:
        ask(turn, chat.format, Say("Teal."))
    chat.redact(chat.history()[0].id)
    sent[chat.calls()[-1].id] = "REDACTED"
    with chat.turn(replace=turn.id) as turn:
        ask(turn, chat.format, Say("Ochre."), edit=lambda request: request["messages"].append(user("Warm.")))
        ask(turn, chat.format, Say("Colours"), record=False)
    with chat.turn("And a long story.") as turn, turn.call(model="small") as call:
        call.request["temperature"] = 0.5
        sent[call.id] = copy.deepcopy(call.request)
        call.feed(chunk("Once upon"))
        chat.cancel(turn.id)
        raise KeyboardInterrupt


def mirrored(chat: Conversation) -> None:
    chat.mirror([user("Hello."), assistant("Hi."), user("Who?"), assistant("Mail bob@example.com.")])
    chat.mirror([user("They said hello."), user("Who?"), assistant("Mail [address].")])


def noted(chat: Conversation) -> None:
    with chat.turn("Ask an expert.") as turn:
        turn.conversation("expert").append([user("Which colour?"), assistant("Teal.")])
    chat.annotate(turn.id, rating=1)


def compactions(chat: Conversation) -> None:
    def summarise(request):
        sent[chat.calls()[-1].id] = {"system": request.system, "prompt": request.prompt}
        return "They spoke of doors and colours."

    chat.pin(chat.history()[2].id)
    chat.exclude(chat.history()[1].id)
    position = chat.append(user("Forget this."))
    chat.rewind(position - 1)
    chat.append([user("Which colour would suit a door that faces north?"), assistant("Ochre again.")])
    chat.set_compaction(Compaction(lambda state, ctx: Compacted([]), triggers={"before_turn"}))  # it fails
    with suppress(LookupError), chat.turn("Look it up.") as turn:
        ask(turn, chat.format, Say("Looking."))
        raise LookupError("no such page")
    chat.set_compaction(PromptCompactor(summarise, "Sum it up.", threshold_tokens=10_000))
    chat.compact()
    with chat.fork("fork").turn("What did we say?") as turn:
        ask(turn, chat.format, Say("Doors."))


def imported(chat: Conversation) -> None:
    then = datetime(2025, 3, 1, tzinfo=UTC)
    chat.ingest(
        [
            ImportedDetails("From elsewhere"),
            ImportedMessage("a", Message.user("Hello."), then),
            ImportedMessage("b", Message.assistant("Hi."), usage=Usage(9, 2)),
            ImportedBranch("a"),
            ImportedMessage("c", Message.assistant("Good day.")),
            ImportedCompaction("d", [Message.user("They said hello."), "c"]),
        ]
    )
    request = {"model": "small", **chat.context().render()}
    sent[chat.record(request, framework="a framework")] = request


def main() -> None:
    logging.getLogger("turnlog").setLevel(logging.ERROR)  # one compaction is meant to fail
    stem = Path(sys.argv[1] if sys.argv[1:] else FOLDER) / f"format-{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "store.db"
        with Store(path) as store:
            for format in FORMATS:
                tool_loop(store.conversation(format, owner="ada", format=format))
            with suppress(KeyboardInterrupt):
                edits(store.conversation("edited"))
            compactions(store.conversation("edited"))
            imported(store.conversation("imported"))
            mirrored(store.conversation("mirrored"))
            noted(store.conversation("noted"))
            store.search("shipped")  # so that the index is in the file too
            expected = {"requests": sent, "conversations": observed(store)}
            stem.with_suffix(".jsonl").write_bytes(b"".join(store.export(everything=True)))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM")
        stem.with_suffix(".sqlite").write_bytes(path.read_bytes())
    stem.with_suffix(".json").write_text(json.dumps(expected, ensure_ascii=False, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
