"""A recorded client beside a bare one, and `mirror` beside an append, at 1,000 messages."""

import itertools
import json
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path

from benchmarks.end_to_end import Anthropic, Api, Chat, Gemini, Responses, _in_format
from benchmarks.workload import Json, Workload, figure, interleaved, table, timed
from turnlog import Conversation, Store, recorded

MESSAGES = 1_000
TIMES = 5
Measure = Callable[[], Awaitable[float]]


def _turns(api: Api, spelled: list[Json], chat: Conversation | None) -> Measure:
    """A program's own loop: a question, a tool call, its result and the answer."""
    history, later = spelled[:MESSAGES], iter(spelled[MESSAGES:])
    replies = [json.dumps(api.response(reply)).encode() for reply in spelled[MESSAGES + 1 :: 2]]
    api.answers = zip(itertools.repeat("application/json"), replies)

    async def turn() -> None:
        with chat.recording() if chat else nullcontext():
            for message, _ in itertools.islice(zip(later, later, strict=True), 2):
                history.append(message)
                history.extend(api.create(history))

    return lambda: timed(turn, TIMES)


def _adding(chat: Conversation, spelled: list[Json], *, mirrors: bool) -> Measure:
    counts = itertools.count(MESSAGES)

    async def add() -> None:
        count = next(counts)
        _ = chat.mirror(spelled[: count + 1]) if mirrors else chat.append(spelled[count])

    chat.mirror(spelled[:MESSAGES])
    return lambda: timed(add, TIMES)


async def run(new_file: Callable[[], Path], work: Workload, rounds: int) -> None:
    rows = []

    async def row(title: str, ours: Measure, plain: Measure) -> None:
        taken = await interleaved({"ours": ours, "plain": plain}, rounds)
        rows.append([title, *map(figure, taken.values()), f"{taken['ours'] / taken['plain']:.2f}×"])

    for kind in (Chat, Responses, Anthropic, Gemini):
        api = kind()
        recorded(api.client)
        spelled = _in_format(work, api, MESSAGES + 4 * TIMES * (rounds + 1), new_file())
        with Store(new_file()) as store:
            chat = store.conversation("c", format=api.format)
            title = f"{api.format}: a turn of two calls, recorded and bare, ms"
            await row(title, _turns(api, spelled, chat), _turns(kind(), spelled, None))
            if kind is Chat:
                sides = [_adding(store.conversation(id), spelled, mirrors=id == "a") for id in "ab"]
                await row("One new message, by `mirror` and by `append`, ms", *sides)
    table([f"At {MESSAGES:,} messages", "Recorded", "Plain", "Times as long"], rows)
