"""A transcript's parts in words, for the terminal and for Markdown alike. The text is not yet safe."""

from turnlog import TranscriptPart, TranscriptTurn
from turnlog.cli.terminal import cell, counted


def label(part: TranscriptPart) -> str:
    return part.kind if part.kind in ("tool", "thinking", "compaction") else part.role


def tool_call_text(part: TranscriptPart) -> str:
    """A tool's name and arguments."""
    return f"{part.name or ''} {part.arguments or ''}".strip() if part.kind == "tool" else ""


def part_text(part: TranscriptPart) -> str:
    if part.kind in ("file", "other"):
        facts = part.name, part.media_type, part.url and part.url[:200]
        return f"[{' '.join(filter(None, facts)) or part.kind}] {part.text}".strip()
    if part.kind == "compaction" and part.status == "complete":
        return part.text or "The context was compacted."
    return part.text


def notes(part: TranscriptPart) -> str:
    """All that is out of the ordinary about a part."""
    status = "" if part.status == "complete" else part.status
    progress = f"{part.progress:.0%}" if part.status == "running" and part.progress else ""
    found = status, progress, part.error, part.excluded and "excluded", part.redacted and "redacted"
    return ", ".join(map(str, filter(None, found)))


def turn_facts(turn: TranscriptTurn) -> list[str]:
    facts = [cell(turn.started)]
    counts = {"call": turn.model_calls, "token": turn.usage.total, "other version": len(turn.alternatives)}
    return facts + [counted(count, noun) for noun, count in counts.items() if count]
