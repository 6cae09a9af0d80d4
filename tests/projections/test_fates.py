"""What became of each message, with no database."""

from tests.headers import HandLog
from turnlog.log.events import ExcludeHeader, Manifest, Receipt, RedactHeader, Stamp
from turnlog.projections.fates import Fates

SUMMARY = Stamp("attempt", "summary")


def test_each_fate_has_the_event_that_caused_it_and_the_message_that_holds_it():
    log = HandLog()
    summarised, dropped, shortened, excluded, redacted, kept = (log.say() for _ in range(6))
    summary, short = log.derive(summarised, stamp=SUMMARY), log.derive(shortened, original=shortened)
    compaction = log.compact(summary, short, excluded, redacted, kept)
    manifest = Manifest(log.spans(summary, short, redacted, kept), excluded=((excluded, 0),))
    exclusion = log.add(ExcludeHeader(target=excluded, manifest=manifest))
    redaction = log.add(RedactHeader(erased=(redacted,), manifest=manifest))
    fates = Fates(log, log.outline)
    now = fates.at(redaction)

    assert [(now.fate(p), now.cause(p), now.holder(p)) for p in range(1, 7)] == [
        ("summarised", log[compaction], summary),
        ("dropped", log[compaction], 0),
        ("shortened", log[compaction], short),
        ("excluded", log[exclusion], 0),
        ("redacted", log[redaction], 0),
        ("kept", None, kept),
    ]
    assert [fates.at(compaction).fate(p) for p in (dropped, excluded, redacted)] == [
        "dropped",
        "kept",
        "kept",
    ]


def test_a_summary_of_a_summary_holds_what_the_first_one_took_in():
    log = HandLog()
    old, newer = log.say(), log.say()
    first = log.derive(old, stamp=SUMMARY)
    first_compaction = log.compact(first, newer)
    second = log.derive(first, newer, stamp=SUMMARY)
    end = log.compact(second)
    now = Fates(log, log.outline).at(end)

    assert (now.fate(old), now.cause(old), now.holder(old)) == ("summarised", log[first_compaction], second)


def test_what_a_compactor_kept_is_not_in_its_summary_even_if_listed_as_a_source():
    log = HandLog()
    old, kept = log.say(), log.say()
    summary = log.derive(old, kept, stamp=SUMMARY)
    log.compact(summary, kept)
    end = log.compact(summary)
    now = Fates(log, log.outline).at(end)

    assert (now.fate(old), now.fate(kept)) == ("summarised", "dropped")


def test_a_request_holds_what_it_lists_translates_or_quotes():
    log = HandLog()
    context = absent, quoted, translated, listed = [log.say(text) for text in ("one", "two", "three", "four")]
    edit = log.derive(*context, text="They said two.", edited=True)
    translation = log.derive(translated, text="trois")
    fates = Fates(log, log.outline)

    assert fates.in_request(context, Receipt(""), [edit, translation, listed]) == {absent: "dropped"}
    left_out = fates.in_request(context, Receipt(""), [listed])
    assert left_out == dict.fromkeys([absent, quoted, translated], "dropped")
