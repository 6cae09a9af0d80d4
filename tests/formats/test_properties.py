"""However messy a history is, and whichever formats it mixes, each rendering of it is valid."""

import random

import pytest
from msgspec.structs import replace

from tests.formats import samples
from tests.formats.samples import FORMATS
from tests.formats.validity import HISTORY, problems
from turnlog import formats
from turnlog.compaction.validation import validate

SEEDS = 250
IDS = ("a", "b", "c", "functions.look:0")


def messy(seed):
    pick = random.Random(seed)
    spellings = pick.sample(FORMATS, pick.choice([1, 1, 2, 4]))
    messages = []
    for _ in range(pick.randint(1, 10)):
        format, text = pick.choice(spellings), pick.choice(["words", "more words", "", " "])
        ids = pick.choices(IDS, k=pick.randint(1, 3))
        thinking, arguments = pick.choice([None, "hmm"]), pick.choice(['{"q": 1}', '{"q": 1}', '{"q": "cu'])
        answers = samples.results(format, *ids, text=text, then=pick.choice([None, None, "and"]))
        calling = samples.step(format, pick.choice([None, text]), ids, thinking, arguments)
        if format == "gemini" and pick.random() < 0.5:
            for part in pick.choice(
                [calling[0]["parts"], answers[0]["parts"], calling[0]["parts"] + answers[0]["parts"]]
            ):
                (part.get("functionCall") or part.get("functionResponse") or {}).pop("id", None)
        said = samples.step(format, pick.choice([None, text, text]), thinking=thinking)
        alone = [samples.user(format, text), samples.system(format, text), samples.picture(format, text)]
        for body in pick.choice([[pick.choice(alone)], said, calling, answers, calling + answers]):
            message, at = formats.parse(body, format), len(messages) + 1
            header = replace(message.header, seq=at, n=at, id=f"m{at}")
            erased = pick.random() < 0.06
            messages.append(
                formats.placeholder(header) if erased else replace(message, header=header, _parts=None)
            )
    return messages, pick.choice([0, 0, len(messages) // 2])


def request(rendering, format):
    return formats.get(format).request(rendering, {}) | {HISTORY[format]: [m.body for m in rendering.items]}


@pytest.mark.parametrize("format", FORMATS)
def test_a_warm_rendering_is_valid_and_equals_a_cold_one(format):
    for seed in range(SEEDS):
        messages, prefix_changed_at = messy(seed)
        warm = formats.Renderer(format, prefix_changed_at)
        for size in range(len(messages) + 1):
            rendering = warm.render(messages[:size])
            assert rendering == formats.Renderer(format, prefix_changed_at).render(messages[:size]), seed
            assert not problems(request(rendering, format), format), (seed, size)
            assert all(item.position or item.sources for item in rendering.items)


@pytest.mark.parametrize("format", FORMATS)
def test_what_the_model_has_answered_stays_a_prefix(format):
    for seed in range(SEEDS):
        messages, prefix_changed_at = messy(seed)
        renderer, seen = formats.Renderer(format, prefix_changed_at), []
        for size in range(1, len(messages)):
            items = renderer.render(messages[:size]).items
            assert [id(item) for item in items[: len(seen)]] == [id(item) for item in seen], seed
            # A system message is the exception: whether it may stay inline depends on the reply to it.
            if messages[size].role == "assistant" and messages[size - 1].role in ("user", "tool"):
                seen = items if all(item.role != "system" for item in items[-3:]) else seen


def test_a_paired_history_passes_validation_and_can_be_cut_between_its_exchanges():
    for seed in range(SEEDS):
        paired, _ = formats.pair(messy(seed)[0])
        assert formats.pair(paired)[1] == [], seed
        units = formats.exchanges(paired)
        assert [index for unit in units for index in unit] == list(range(len(paired)))
        for unit in units:
            validate(paired[unit.start : unit.stop])
