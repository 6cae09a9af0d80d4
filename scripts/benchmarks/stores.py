"""turnlog and its SQLite peers behind one interface. Each is used as its docs show, with a full sync."""

import asyncio
import json
import uuid
from pathlib import Path

from agents import SQLiteSession
from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from benchmarks.workload import SYSTEM, TOOLS, Json
from turnlog import AsyncStore, Store


class Peer:
    name: str

    def __init__(self, target: Path | str) -> None:
        self.target = target

    async def append(self, chat: str, messages: list[Json]) -> None:
        raise NotImplementedError

    async def read(self, chat: str) -> list[Json]:
        """The conversation as provider-ready dicts that the caller may change."""
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    async def append_concurrently(self, chat: str, messages: list[Json]) -> None:
        """An append that leaves the event loop free."""
        await self.append(chat, messages)

    async def agent_turn(self, chat: str, turn: list[Json]) -> None:
        """Save each message as it comes, and read the context before each of the two model calls."""
        for message in turn:
            if message["role"] == "assistant":
                await self.read(chat)
            await self.append(chat, [message])


class Turnlog(Peer):
    name = "turnlog"

    def __init__(self, target: Path | str, **options: object) -> None:
        self.target = target
        self.store = Store(target, **options)
        self.for_tasks: AsyncStore | None = None

    async def append(self, chat: str, messages: list[Json]) -> None:
        self.store.conversation(chat).append(messages)

    async def read(self, chat: str) -> list[Json]:
        return self.store.conversation(chat).context().render()["messages"]

    async def append_concurrently(self, chat: str, messages: list[Json]) -> None:
        self.for_tasks = self.for_tasks or AsyncStore(self.target)
        await self.for_tasks.conversation(chat).append(messages)

    async def agent_turn(self, chat: str, turn: list[Json]) -> None:
        question, asks, result, answer = turn
        with self.store.conversation(chat).turn(question) as running:
            with running.call(model="m", system=SYSTEM, tools=TOOLS) as call:
                call.complete(asks)
            with running.tool(call.tool_calls[0]) as tool:
                tool.complete(result["content"])
            with running.call(model="m", system=SYSTEM, tools=TOOLS) as call:
                call.complete(answer)

    async def close(self) -> None:
        self.store.close()
        if self.for_tasks:
            await self.for_tasks.close()


class Agents(Peer):
    name = "SQLiteSession"

    def __init__(self, target: Path | str) -> None:
        self.target = target
        self.sessions: dict[str, SQLiteSession] = {}

    def session(self, chat: str) -> SQLiteSession:
        if chat not in self.sessions:
            self.sessions[chat] = SQLiteSession(chat, self.target)
        return self.sessions[chat]

    async def append(self, chat: str, messages: list[Json]) -> None:
        await self.session(chat).add_items(messages)

    async def read(self, chat: str) -> list[Json]:
        return await self.session(chat).get_items()

    async def close(self) -> None:
        for session in self.sessions.values():
            session.close()


class Eventsourcing(Peer):
    name = "eventsourcing"

    def __init__(self, target: Path | str) -> None:
        self.target = target
        self.datastore = SQLiteDatastore(str(target), lock_timeout=60)
        self.recorder = SQLiteApplicationRecorder(self.datastore)
        self.recorder.create_table()
        self.streams: dict[str, tuple[uuid.UUID, int]] = {}

    def stream(self, chat: str) -> tuple[uuid.UUID, int]:
        if chat not in self.streams:
            id = uuid.uuid5(uuid.NAMESPACE_OID, chat)
            last = self.recorder.select_events(id, desc=True, limit=1)
            self.streams[chat] = id, last[0].originator_version if last else 0
        return self.streams[chat]

    def insert(self, chat: str, messages: list[Json]) -> None:
        id, version = self.stream(chat)
        events = [
            StoredEvent(id, number, "message", json.dumps(message).encode())
            for number, message in enumerate(messages, version + 1)
        ]
        self.recorder.insert_events(events)
        self.streams[chat] = id, version + len(events)

    async def append(self, chat: str, messages: list[Json]) -> None:
        self.insert(chat, messages)

    async def append_concurrently(self, chat: str, messages: list[Json]) -> None:
        await asyncio.to_thread(self.insert, chat, messages)

    async def read(self, chat: str) -> list[Json]:
        events = self.recorder.select_events(uuid.uuid5(uuid.NAMESPACE_OID, chat))
        return [json.loads(event.state) for event in events]

    async def close(self) -> None:
        self.datastore.close()


ON_SQLITE: list[type[Peer]] = [Turnlog, Agents, Eventsourcing]
