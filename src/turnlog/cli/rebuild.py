"""`turnlog rebuild`: what conversations would have cost under other compaction policies."""

from contextlib import ExitStack
from functools import partial
from heapq import nlargest
from typing import IO

import click
import msgspec

from turnlog import TurnlogError
from turnlog.cli import common, policies, selecting, terminal
from turnlog.cli.layout import dim, print_rows, say
from turnlog.cli.outputs import output
from turnlog.cli.selecting import Words
from turnlog.cli.terminal import counted, one_line
from turnlog.errors import InvalidOptions
from turnlog.rebuild.rebuilding import LackedName, RebuiltCall, Totals

_RECORDED = "recorded"
_NAMES_SHOWN = 6


class _Lacking(msgspec.Struct):
    conversation: str
    call: str
    lacked: list[LackedName]


@click.command("rebuild", short_help="Compare what other compaction policies would have cost.")
@common.store_argument
@common.ids_argument
@click.option(
    "-p", "--policy", "specs", metavar="POLICY", multiple=True, help="Give several to compare them."
)
@click.option(
    "--summary-words",
    type=click.IntRange(0, 1_000_000),
    default=1000,
    show_default=True,
    metavar="N",
    help="The size of a summary. With 0, auto and layered run with no summariser.",
)
@selecting.options
@common.everything_option
@click.option("--summarizer", metavar="MODULE:NAME", help="Write real summaries with this function.")
@click.option(
    "--contexts", metavar="FILE", help="Write each call's context as JSON Lines; - is standard output."
)
@click.option(
    "--worst", type=click.IntRange(0), default=0, metavar="N", help="List the N calls that lacked most names."
)
@click.option("--into", metavar="NEW_ID", help="Store the result as a new conversation.")
@common.json_option
def command(
    target: str,
    ids: tuple[str, ...],
    specs: tuple[str, ...],
    summary_words: int,
    words: Words,
    everything: bool,
    summarizer: str | None,
    contexts: str | None,
    worst: int,
    into: str | None,
    as_json: bool,
) -> None:
    """Play conversations again (all, if none is named) under other compaction policies.

    No model is called, unless a policy or a summarizer of your own calls one. --contexts writes their text
    out, so it needs IDs, a selection or --everything.

    \b
    POLICY is one of:
      none                            no compaction; the default
      auto[:100k]                     AutoCompactor, with each call's model or this budget
      layered:100k[,threshold=0.9]    LayeredCompactor, with max_tokens and other options
      prompt:80k[,appendix_tokens=0]  PromptCompactor, with threshold_tokens and other options
      MODULE:NAME                     a compactor or a Compaction of your own
    """
    if contexts is not None or everything:
        selecting.require(ids, words, everything)
    summarize = None if summarizer is None else policies.load(summarizer, "name a function as MODULE:NAME")
    compared = [policies.parse(spec, summary_words, summarize) for spec in dict.fromkeys(specs or ["none"])]
    if into is not None:
        _check_into(() if words.keys() - {"owner"} else ids, compared)
    if contexts == "-" and as_json:
        raise InvalidOptions("--contexts - and --json both want standard output; give --contexts a file")
    recorded, totals = Totals(), [Totals() for _ in compared]
    lacking: dict[str, list[_Lacking]] = {name: [] for name in (_RECORDED, *(p.name for p in compared))}
    skipped = 0

    def note(conversation: str, policy: str, call: RebuiltCall) -> None:
        _write(lines, conversation, policy, call)
        found = {policy: call.lacked} | (
            {_RECORDED: call.recorded_lacked} if policy == compared[0].name else {}
        )
        for name, lacked in found.items():
            if lacked and worst:
                lacking[name] = nlargest(
                    worst,
                    [*lacking[name], _Lacking(conversation, call.id, lacked)],
                    key=lambda each: len(each.lacked),
                )

    with ExitStack() as stack:
        store = stack.enter_context(common.open_store(target, "read" if into is None else "change"))
        names = [info.id for info in selecting.chosen(store, ids, words)]
        lines = stack.enter_context(output(contexts)) if contexts is not None else None
        advance = stack.enter_context(terminal.progress("Rebuilding", len(names)))
        for id in names:
            try:
                chat = common.existing(store, id)
                rebuilt = [
                    chat.rebuild(policy.config, into=into, each=partial(note, id, policy.name))
                    for policy in compared
                ]
            except TurnlogError as error:
                if ids or error.code not in ("NOT_FOUND", "STORE_DAMAGED"):
                    raise
                terminal.complain(error.code, f"{id!r} is left out: {error.message}")
                skipped += 1
            else:
                recorded += rebuilt[0].recorded
                totals = [total + one for total, one in zip(totals, rebuilt, strict=True)]
            advance(1)
    results = {policy.name: total for policy, total in zip(compared, totals, strict=True)}
    if as_json:
        found = [{"policy": name, **_plain(total, lacking[name])} for name, total in results.items()]
        terminal.print_json(
            {
                "conversations": len(names) - skipped,
                "recorded": _plain(recorded, lacking[_RECORDED]),
                "policies": found,
            }
        )
    elif contexts != "-":
        _compare(recorded, results)
        if worst:
            _list_worst(lacking)
        say(dim(counted(len(names) - skipped, "conversation") + (f", stored as {into!r}" if into else "")))
    if skipped:
        raise click.exceptions.Exit(1)


def _check_into(ids: tuple[str, ...], compared: list[policies.Policy]) -> None:
    if len(ids) != 1 or len(compared) != 1:
        raise InvalidOptions(
            "--into stores one result; name one conversation and one policy, with no label or period"
        )
    if compared[0].uses_filler:
        raise InvalidOptions(
            "--into would store filler in place of summaries; "
            "give --summarizer, or auto or layered with --summary-words 0"
        )


def _write(lines: IO[bytes] | None, conversation: str, policy: str, call: RebuiltCall) -> None:
    if lines:
        line = {
            "conversation": conversation,
            "policy": policy,
            "call": call.id,
            "format": call.format,
            "input_tokens": call.input_tokens,
            "repeated_tokens": call.repeated_tokens,
            "recorded_tokens": call.recorded_tokens,
            "lacked": call.lacked,
            "context": call.context.render(call.format),
        }
        lines.write(terminal.escaped(msgspec.json.encode(line)) + b"\n")


def _plain(totals: Totals, worst: list[_Lacking]) -> dict[str, object]:
    usage = msgspec.structs.asdict(totals.summarizer_usage)
    return msgspec.structs.asdict(totals) | {
        "summarizer_usage": usage,
        "repeated_share": totals.repeated_share,
        "bill": totals.bill,
        "bill_unit": "weighted tokens" if totals.dollars is None else "dollars",
        "lacking_share": totals.lacking_share,
        "worst_calls": msgspec.to_builtins(worst),
    }


def _compare(recorded: Totals, results: dict[str, Totals]) -> None:
    is_priced = all(totals.dollars is not None for totals in (recorded, *results.values()))

    def bill(totals: Totals) -> float:
        return totals.bill if is_priced else totals.weighted_tokens

    def figures(totals: Totals) -> dict[str, object]:
        comparable = totals is not recorded and bill(recorded)
        money = f"${bill(totals):,.{2 if bill(recorded) >= 1 else 4}f}"
        return {
            "Calls": totals.requests,
            "Bill" if is_priced else "Bill, weighted tokens": money if is_priced else round(bill(totals)),
            "Change": f"{bill(totals) / bill(recorded) - 1:+.0%}" if comparable else "",
            "Lacked a name": f"{totals.lacking_calls:,} ({totals.lacking_share:.1%})",
            "Input tokens": totals.input_tokens,
            "Repeats the last call": f"{totals.repeated_share:.0%}",
            "Largest call": totals.peak_tokens,
            "Compactions": totals.compactions,
            "Failed compactions": totals.failed_compactions,
            "Summariser calls": totals.summarizer_calls,
            "Summariser tokens": totals.summarizer_tokens,
        }

    columns = [figures(totals) for totals in (recorded, *results.values())]
    heads = ["", ">recorded", *(f">{one_line(name)}" for name in results)]
    print_rows(heads, [(name, *(column[name] for column in columns)) for name in columns[0]])


def _list_worst(lacking: dict[str, list[_Lacking]]) -> None:
    for policy, calls in lacking.items():
        say(f"\n{one_line(policy)}: " + ("the calls that lacked most" if calls else "no call lacked a name"))
        for call in calls:
            say(f"  {one_line(call.conversation)}, call {call.call}: {counted(len(call.lacked), 'name')}")
            for number, since in sorted({(each.compaction, each.since) for each in call.lacked}):
                names = [each.name for each in call.lacked if each.compaction == number]
                more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
                taken = one_line(", ".join(names[:_NAMES_SHOWN]))
                say(f"    compaction {number}, before call {since}, took {taken}{more}")
    say("")
