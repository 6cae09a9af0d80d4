"""The bill, and the calls that lacked a name."""

import pytest

from tests.compaction.samples import assistant, calls, chatter, result, say, shrink, user
from tests.shared_data import shared
from turnlog import AutoCompactor, Compaction, LayeredCompactor, Store, Summary, Totals, Usage
from turnlog.importers import import_files


def forgetful(store, said, **fields):
    """A conversation whose first compaction took `said`, and a way to call a tool in it."""
    chat = store.conversation("c")
    chat.set_compaction(Compaction(shrink, triggers={"manual"}))
    say(chat, said)
    chat.compact()

    def use(**arguments):
        with chat.turn("Go on.") as turn:
            with turn.call(**fields) as call:
                call.complete(calls("a", **arguments))
            with turn.tool("a") as tool:
                tool.complete("done")
        return call

    return chat, use


def lacked(chat):
    return [[each.name for each in call.recorded_lacked] for call in chat.rebuild(None).calls[1:]]


@pytest.mark.parametrize(
    "name", ["src/io.py", "parse_row", "getUser", "ZFAQYX", "HAT045", 12400, "отчёт.csv"]
)
def test_a_name_is_lacked_until_the_context_holds_it_again(store, name):
    chat, use = forgetful(store, f"请看{name}。 It is plain.")
    first = use(target=name, plain="plain", fresh="new_name")
    use(target=name)
    chat.compact()
    use(target=[{"deep": name}])
    rebuilt = chat.rebuild(None)
    assert lacked(chat) == [[str(name)], [], [str(name)]]
    taken = [call.recorded_lacked[0] for call in rebuilt.calls if call.recorded_lacked]
    assert ([each.compaction for each in taken], taken[0].since) == ([1, 2], first.id)
    assert (rebuilt.recorded.lacking_calls, rebuilt.recorded.lacking_share, rebuilt.lacking_calls) == (
        2,
        0.5,
        0,
    )
    assert [call.lacked for call in chat.rebuild(Compaction(shrink, triggers={"manual"})).calls] == [
        call.recorded_lacked for call in rebuilt.calls
    ]


def test_the_system_prompt_holds_a_name_and_a_longer_word_does_not(store):
    chat, use = forgetful(store, "Use main_db and 4417.", system="We have main_db and 944170.")
    use(database="main_db", code="4417")
    assert lacked(chat) == [["4417"]]


def test_a_name_from_an_abandoned_branch_is_not_lacked(store):
    chat, use = forgetful(store, "Use main_db.")
    chat.rewind(chat.history()[0].id)
    use(database="main_db")
    assert lacked(chat) == [[]]


def test_with_no_price_the_bill_weighs_tokens_and_includes_the_summariser(store):
    chat = store.conversation("c")
    for n in range(40):
        say(chat, f"Turn {n}. " * 30, model="home-made")
    rebuilt = chat.rebuild(AutoCompactor(2000, lambda request: Summary("So far.", Usage(1000, 200))))
    fresh = rebuilt.input_tokens - rebuilt.repeated_tokens + 1200 * rebuilt.summarizer_calls
    assert rebuilt.dollars is None and rebuilt.summarizer_calls > 0
    assert rebuilt.bill == pytest.approx(0.1 * rebuilt.repeated_tokens + 1.25 * fresh)
    unreported = chat.rebuild(AutoCompactor(2000, lambda request: "So far."))
    assert unreported.summarizer_tokens > 1200 * unreported.summarizer_calls


def test_with_a_price_the_bill_is_money_with_cache_reads_and_writes(store):
    chat = store.conversation("c", format="anthropic")
    for tokens in (10_000, 12_000):
        with chat.turn("Hi.") as turn, turn.call(model="claude-sonnet-4-20250514") as call:
            usage = {"input_tokens": tokens, "output_tokens": 100}
            content = [{"type": "text", "text": "Hello."}]
            call.complete(
                {"type": "message", **assistant(content), "stop_reason": "end_turn", "usage": usage}
            )
    recorded = chat.rebuild(None).recorded
    assert recorded.bill == recorded.dollars == pytest.approx((12_000 * 3.75 + 10_000 * 0.3 + 200 * 15) / 1e6)
    assert (recorded + Totals(dollars=None)).dollars is None


def test_an_imported_reply_is_measured_too(store):
    chat = store.conversation("c")
    early = [user("Look."), calls("a"), result("a", "It is in deep/file.txt")]
    chat.append(
        [*early, *chatter(90, padding=" And so on." * 4), calls("b", path="deep/file.txt"), result("b")]
    )
    assert chat.rebuild(LayeredCompactor(1000)).lacking_calls == 1
    assert chat.rebuild(AutoCompactor(1000)).lacking_calls == 0


def test_on_long_real_runs_auto_forgets_a_tenth_of_what_layered_does():
    def summarize(request):
        return "words " * 1000

    with Store(":memory:") as store:
        import_files(store, sorted(shared("corpus/long-runs").iterdir()))
        chats = [store.conversation(info.id) for info in store.conversations()]
        auto, layered = (
            sum((chat.rebuild(kind(100_000, summarize=summarize)) for chat in chats), Totals())
            for kind in (AutoCompactor, LayeredCompactor)
        )
    assert 10 * auto.lacking_calls <= layered.lacking_calls > 50
    assert auto.weighted_tokens <= 1.05 * layered.weighted_tokens and auto.peak_tokens < 100_000
