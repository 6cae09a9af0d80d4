"""What each compaction policy costs and forgets, by the two measures of `chat.rebuild`. Nothing is timed."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.compaction_peers import Filler, peers
from turnlog import AutoCompactor, LayeredCompactor, Store, Summary, SummaryRequest, Totals
from turnlog.importers import import_files

_THRESHOLD = 0.8  # of the budget: where the others start, as `LayeredCompactor` does by default

# What a customer asks, what a tool finds and what the agent answers, in three scripts.
_PHRASES = (
    (
        "注文{}の状況を教えてください。",
        "配送番号は{}、返金額は{}円です。",
        "確認しました。まもなく届きます。",
    ),
    ("Где мой заказ {}?", "Номер отправления {}, к возврату {} рублей. ", "Я проверил, он скоро прибудет. "),
    ("أين طلبي رقم {}؟", "رقم الشحنة {} والمبلغ المسترد {} ريال. ", "لقد تحققت، سيصل قريبا. "),
)


def run(corpus: Path) -> None:
    """`corpus` holds `long-runs/`, with coding agents' logs, and `agent-runs.jsonl`."""
    for title, files, budgets, words in (
        ("Long coding runs", sorted(corpus.glob("long-runs/*.jsonl")), (60_000, 100_000, 150_000), 1000),
        ("Customer service", [corpus / "agent-runs.jsonl"], (4000,), 100),
        ("Japanese, Russian and Arabic", [], (8000,), 200),
    ):
        with Store(":memory:") as store:
            if files:
                import_files(store, files)
            else:
                for number, phrases in enumerate(_PHRASES):
                    store.conversation(str(number)).append(list(_orders(*phrases, seed=number)))
            for budget in budgets:
                print(f"### {title}, {budget:,} tokens\n")
                compare(store, budget, words)


def compare(store: Store, budget: int, words: int) -> None:
    def summarize(request: SummaryRequest) -> Summary:
        filler = Filler(words)
        return Summary(filler(request.system + request.prompt), filler.usage)

    policies = {
        "`AutoCompactor`": AutoCompactor(budget, summarize),
        "`LayeredCompactor`": LayeredCompactor(budget, _THRESHOLD, summarize=summarize),
        **peers(int(budget * _THRESHOLD), words),
    }
    print("| Policy | Bill, millions | Calls that lacked a name | Calls over budget | Failed compactions |")
    print("|---|---:|---:|---:|---:|")
    for name, policy in policies.items():
        sizes: list[int] = []
        totals = Totals()
        for info in store.conversations():
            chat = store.conversation(info.id)
            totals += chat.rebuild(policy, each=lambda call, sizes=sizes: sizes.append(call.input_tokens))  # type: ignore[misc]
        lacking = f"{totals.lacking_calls} of {totals.requests} ({totals.lacking_share:.1%})"
        over = sum(size > budget for size in sizes)
        bill = totals.weighted_tokens / 1e6
        print(f"| {name} | {bill:.2f} | {lacking} | {over} | {totals.failed_compactions} |")
    print(flush=True)


def _orders(question: str, found: str, answer: str, seed: int) -> Iterator[dict[str, object]]:
    """A scripted chat of 100 turns. Every third asks a tool about a parcel from any of the 40 before it."""
    chance = random.Random(seed)
    parcels: list[str] = []
    for turn in range(100):
        order = f"W{chance.randrange(10**6, 10**7)}"
        wanted = chance.choice(parcels[-40:]) if turn % 3 == 2 else order
        parcels.append(f"PK{chance.randrange(10**8, 10**9)}")
        function = {"name": "look_up", "arguments": json.dumps({"id": wanted})}
        result = found.format(parcels[-1], chance.randrange(1000, 99_999)) + answer * 10
        yield {"role": "user", "content": question.format(order)}
        yield {"role": "assistant", "tool_calls": [{"id": order, "type": "function", "function": function}]}
        yield {"role": "tool", "tool_call_id": order, "content": result}
        yield {"role": "assistant", "content": answer * 3}
