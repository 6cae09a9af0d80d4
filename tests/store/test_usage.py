"""Stats, the transcript and the list of calls tell the same story of what was spent."""

import pytest
from click.testing import CliRunner

from tests.scripted import exchange
from turnlog import Compacted, Compaction, LayeredCompactor, Message, Summary, TurnlogError, Usage
from turnlog.cli.stats import command as stats_command


def spent(chat):
    stats, turns = chat.stats(), chat.transcript().turns
    assert stats.usage == sum((turn.usage for turn in turns), Usage())
    assert stats.calls == sum(turn.model_calls for turn in turns)
    return stats.calls, stats.usage


def talk(chat):
    for n in range(6):
        exchange(chat, f"question {n} " * 40, f"answer {n} " * 40)


def broken(request):
    raise TimeoutError


def test_what_a_compactor_reports_is_counted(chat):
    talk(chat)
    calls, _ = spent(chat)
    result = Compacted([Message.user("S")], usage=Usage(1000, 5), model_calls=2)
    chat.set_compaction(Compaction(lambda state, ctx: result))
    chat.compact()
    assert spent(chat) == (calls + 2, Usage(1000, 5))


@pytest.mark.parametrize("text", ["A summary.", ""])
def test_a_summarisers_call_is_counted_once_whether_or_not_it_helps(chat, text):
    talk(chat)
    calls, _ = spent(chat)
    asked = []

    def summarize(request):
        asked.append(request)
        return Summary(text, Usage(500, 3))

    chat.set_compaction(LayeredCompactor(100_000, preserve_recent=2, summarize=summarize))
    if text:
        chat.compact()
    else:
        with pytest.raises(TurnlogError):
            chat.compact()
    assert asked and spent(chat) == (calls + len(asked), Usage(500 * len(asked), 3 * len(asked)))


def test_dropping_messages_for_want_of_a_summary_is_a_fallback(chat, target):
    def compact(summarize):
        talk(chat)
        chat.set_compaction(LayeredCompactor(600, preserve_recent=2, summarize=summarize))
        chat.compact()
        chat.set_compaction(None)
        stats = chat.stats()
        return stats.compactions, stats.fallback_compactions, stats.failed_compactions

    assert compact(None) == (1, 0, 0)  # dropping is what this compactor was asked to do
    assert compact(broken) == (2, 1, 0)
    assert compact(lambda request: "") == (3, 2, 0)
    assert compact(lambda request: "A summary.") == (4, 2, 0)
    assert "2 fell back" in CliRunner().invoke(stats_command, [target]).output


def test_a_request_that_was_changed_in_place_is_listed_as_it_was_sent(chat):
    with chat.turn("Hi") as turn, turn.call("openai-responses", model="m") as call:
        call.request["previous_response_id"] = "resp_1"
        call.complete("Hello")
    assert chat.calls()[0].partial
