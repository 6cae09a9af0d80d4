"""The rules of the log, on headers alone."""

import random

import pytest

from tests.headers import HandLog
from turnlog import TurnlogError
from turnlog.log.branches import backwards, branch_spans
from turnlog.log.derivation import stands_for
from turnlog.log.events import CallHeader, PinHeader, QueuedHeader, Receipt, RedactHeader, Stamp
from turnlog.log.receipts import apply_receipt, receipt_chain
from turnlog.log.redactions import MissingBodies
from turnlog.log.spans import SpanIndex, pick


def test_a_span_covers_only_events_of_its_first_ones_kind():
    log = HandLog()
    first = log.say()
    others = log.derive(first), log.add(QueuedHeader(), "waiting"), log.add(PinHeader(target=first))
    last = log.say()

    assert log.spans(first, last) == ((first, last),)
    assert log.outline.covered([(first, last)]) == [first, last]
    index = SpanIndex(lambda position: type(log[position]), [log[p] for p in (*others, last)])
    assert index.covers_any([(first, last)])
    index.discard({last})
    assert not index.covers_any([(first, last)])


@pytest.mark.parametrize("seed", range(20))
def test_spans_give_back_the_events_that_they_were_made_from(seed):
    rng, log = random.Random(seed), HandLog()
    messages = [log.say()]
    for _ in range(40):
        messages.append(log.say() if rng.random() < 0.6 else log.derive(1))
        if rng.random() < 0.3:
            log.add(PinHeader(target=1))
    chosen = [position for position in messages if rng.random() < 0.8]
    cut = rng.randrange(len(chosen))
    chosen = chosen[cut:] + chosen[:cut]

    assert log.outline.covered(log.spans(*chosen)) == chosen
    assert [record.header.seq for record in pick(log, log.spans(*chosen))] == chosen


@pytest.mark.parametrize("seed", range(20))
def test_every_walk_of_the_live_branch_gives_the_same_events(seed):
    rng, log = random.Random(seed), HandLog()
    branches, rewinds = {0: []}, [(1, 0)]
    for position in range(1, 40):
        before = position - 1
        if position > 1 and rng.random() < 0.25:
            before = rng.randrange(position)
            rewinds.append((log.rewind(before), before))
        else:
            log.say()
        branches[position] = [*branches[before], position]

    for at, branch in branches.items():
        assert [header.seq for header in log.outline.branch(at)] == branch[::-1]
        assert [record.header.seq for record in backwards(log, at, 4)] == branch[::-1]
        assert [p for first, last in branch_spans(rewinds, at) for p in range(first, last + 1)] == branch


def test_the_context_is_the_last_manifest_and_the_messages_since():
    log = HandLog()
    one, two = log.say(), log.say()
    summary = log.derive(one)
    compaction = log.compact(summary, two)
    queued = log.add(QueuedHeader(), "waiting")
    three = log.say()
    rewind = log.rewind(one)
    context = log.outline.context

    assert context(0) == []
    assert context(summary) == [one, two]
    assert context(compaction) == context(queued) == [summary, two]
    assert context(three) == [summary, two, three]
    assert context(rewind) == [one]


@pytest.mark.parametrize(
    ("fields", "is_form"),
    [
        ({}, True),
        ({"original": 1, "stamp": Stamp("a", "shortened")}, True),
        ({"role": "assistant"}, False),
        ({"stamp": Stamp("a", "summary")}, False),
        ({"edited": True}, False),
    ],
)
def test_only_a_form_of_a_message_stands_for_it(fields, is_form):
    log = HandLog()
    original = log.say()
    derived = log.derive(original, **fields)
    again = log.derive(derived, original=derived)

    for position in (derived, again):
        assert stands_for(log[position], log.__getitem__).seq == (original if is_form else derived)


def test_a_receipts_history_is_a_part_of_its_bases_and_then_its_own():
    log = HandLog()
    one, two, three = log.say(), log.say(), log.say()
    first = log.add(CallHeader(receipt=Receipt("", spans=log.spans(one, two))))
    second = log.add(CallHeader(receipt=Receipt("", base=first, keep=1, spans=log.spans(three))))
    last = Receipt("", base=second, keep=2, spans=log.spans(two))
    history = ["of another call"]

    for receipt in receipt_chain(last, log.__getitem__):
        apply_receipt(history, receipt, log.outline.covered(receipt.spans))

    assert history == [one, three, two]
    assert receipt_chain(last, log.__getitem__, known=second) == [last]


@pytest.mark.parametrize("base", [1, 2])
def test_a_receipt_that_builds_on_no_earlier_call_is_damage(base):
    log = HandLog()
    log.say()
    log.add(CallHeader(receipt=Receipt("", base=2)))
    with pytest.raises(TurnlogError) as raised:
        receipt_chain(Receipt("", base=base), log.__getitem__)
    assert raised.value.code == "STORE_DAMAGED"


def test_a_missing_body_needs_a_redaction_and_a_redaction_a_missing_body():
    log, missing = HandLog(), MissingBodies()
    whole, erased, lost, kept = log.say(), log.say(), log.say(), log.say()
    log.add(RedactHeader(erased=(erased, kept)))
    log.add(RedactHeader(erased=(erased,)))

    for record in log.records:
        missing.add(record.header, has_body=record.header.seq in (whole, kept))

    assert (missing.unexplained, missing.not_erased) == ({lost}, {kept})
