"""`turnlog list`, `context`, `search` and `events`."""

from typing import assert_never

import click
import msgspec

from turnlog import ConversationInfo, FormatName
from turnlog.cli import common, selecting, terminal
from turnlog.cli.layout import Tinted, dim, print_rows, say
from turnlog.cli.selecting import Words
from turnlog.cli.terminal import counted
from turnlog.log.events import (
    AmendHeader,
    AnnotationHeader,
    CallHeader,
    ChildHeader,
    CompactionHeader,
    ExcludeHeader,
    FieldsHeader,
    ForkHeader,
    MessageHeader,
    MirrorHeader,
    PauseHeader,
    PinHeader,
    Record,
    RedactHeader,
    ResumeHeader,
    RewindHeader,
    ToolHeader,
    TurnHeader,
    UpdateHeader,
    WorkHeader,
)
from turnlog.projections.outline import preview
from turnlog.projections.records import Event, outcome_of
from turnlog.projections.stored import as_message


@click.command()
@common.store_argument
@selecting.options
@click.option("-n", "--limit", type=int, metavar="N", help="Only the newest N.")
@common.json_option
def list_(target: str, words: Words, limit: int | None, as_json: bool) -> None:
    """List the conversations, newest first."""
    with common.open_store(target) as store:
        found = store.conversations(**words, limit=limit)
    if as_json:
        terminal.print_json(found)
        return
    rows = [
        (info.id, info.owner, info.position, Tinted(info.updated), _labels(info), info.title)
        for info in found
    ]
    print_rows(("Id", "Owner", ">Events", "Updated", "Labels", "Title"), rows)
    say(dim(counted(len(found), "conversation")))


@click.command()
@common.store_argument
@common.id_argument
@click.option("--at", type=int, metavar="N", help="At this position, instead of now.")
@click.option("--format", metavar="F", help="For this provider. The default is the one last written in.")
@click.option("--repairs", is_flag=True, help="List how the request differs from the stored messages.")
@common.json_option
def context(
    target: str, id: str, at: int | None, format: FormatName | None, repairs: bool, as_json: bool
) -> None:
    """Print what the model gets, as a request's JSON.

    F is openai-chat, openai-responses, anthropic or gemini.
    """
    with common.open_store(target) as store:
        found = common.existing(store, id).context(at)
    terminal.print_json(found.repairs(format) if repairs else found.render(format))


@click.command()
@common.store_argument
@click.argument("query", metavar="WORD...", nargs=-1, required=True)
@click.option("--in", "id", metavar="ID", help="Only this conversation.")
@selecting.options
@click.option("-n", "--limit", type=int, default=20, show_default=True, metavar="N", help="At most N hits.")
@common.json_option
def search(
    target: str, query: tuple[str, ...], id: str | None, words: Words, limit: int, as_json: bool
) -> None:
    """Find the messages that hold all these words, compacted ones too."""
    text = " ".join(query)
    if id is not None and words.keys() - {"owner"}:
        raise click.UsageError("--in names the conversation; give no --label, --since or --until with it.")
    with common.open_store(target) as store:
        if id is None:
            hits = store.search(text, **words, limit=limit)
        else:
            hits = store.conversation(common.existing(store, id).id, owner=words.get("owner", ...)).search(
                text, limit=limit
            )
    if as_json:
        terminal.print_json(hits)
        return
    rows = [(hit.conversation, hit.message_id, Tinted(hit.role), hit.snippet) for hit in hits]
    print_rows(("Conversation", "Message", "Role", "Text"), rows)
    say(dim(counted(len(hits), "hit") + ("; --limit gives more" if len(hits) == limit else "")))


@click.command()
@common.store_argument
@common.id_argument
@click.option("--after", type=int, default=0, metavar="N", help="Only those past this position.")
@common.json_option
def events(target: str, id: str, after: int, as_json: bool) -> None:
    """List the log's events, abandoned branches too."""
    with common.open_store(target) as store:
        found = common.existing(store, id).events(after)
    if as_json:
        terminal.print_json([_as_json(event) for event in found])
        return
    rows = [(str(e.seq), Tinted(e.id), e.kind, Tinted(e.status), _detail(e)) for e in found]
    print_rows((">At", "Id", "Kind", "Status", "Detail"), rows)


def _labels(info: ConversationInfo) -> str:
    return " ".join(f"{name}={value}" for name, value in info.labels.items())


def _as_json(event: Event) -> dict[str, object]:
    fields = msgspec.structs.asdict(event)
    del fields["wire"]
    return fields | {"body": event.body}


def _detail(event: Event) -> str:
    record = Record(event.header, event.wire)
    header = record.header
    if record.erased:
        return "(erased)"
    if isinstance(header, WorkHeader) and (error := outcome_of(record).error):
        return str(error)
    match header:
        case MessageHeader():
            return f"{header.role}: {preview(as_message(header, event.wire))}"
        case CallHeader(receipt=receipt) if receipt:
            return f"{header.purpose}, from position {receipt.rendered_from}"
        case CallHeader(usage=usage) if usage:
            return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        case CompactionHeader(status="complete"):
            return f"{header.strategy or 'custom'}: {header.tokens_before:,} → {header.tokens_after:,} tokens"
        case CompactionHeader():
            return header.trigger
        case ToolHeader():
            return header.call_id
        case AmendHeader():
            return f"the request of the call at {header.call}"
        case RewindHeader():
            return f"to position {header.to}"
        case MirrorHeader():
            return "the program changed its history"
        case RedactHeader():
            return "erased " + ", ".join(map(str, header.erased))
        case ForkHeader():
            return f"of {header.parent or 'a shared conversation'}"
        case ChildHeader():
            return header.conversation
        case AnnotationHeader():
            return f"of the event at {header.target}: {event.wire[:200].decode(errors='ignore')}"
        case ExcludeHeader() | PinHeader():
            return f"the message at {header.target}"
        case FieldsHeader() | TurnHeader() | CallHeader() | PauseHeader() | ResumeHeader() | UpdateHeader():
            return event.wire[:200].decode(errors="ignore")
        case _:
            assert_never(header)
