"""What the providers' formats share: each refuses what is in the shape of another."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from turnlog.errors import shown
from turnlog.formats import shapes
from turnlog.formats.base import Assembler, Format, Reply
from turnlog.formats.replies.stop_reasons import ending_of
from turnlog.log.events import Delta, Failure
from turnlog.values import Json


class ProviderFormat(Format):
    def __init__(self, read_reply: Callable[[Json], Reply], assembler: Callable[[], Assembler]) -> None:
        self._read_reply = read_reply
        self._assembler = assembler

    def check(self, body: Json) -> None:
        shapes.check(body, self.name)

    def check_output(self, output: Any) -> None:
        shapes.check_output(output, self.name)

    def reply(self, response: Json) -> Reply:
        self.check(response)
        is_whole = not response.keys().isdisjoint(("choices", "stop_reason", "object"))
        return self.judged(self._read_reply(response), needs_stop_reason=is_whole)

    def assembler(self) -> Assembler:
        return _Checked(self, self._assembler())

    def judged(self, reply: Reply, *, needs_stop_reason: bool = False) -> Reply:
        """The reply, as a failure if it was blocked or malformed and holds nothing to show or to answer."""
        is_malformed = needs_stop_reason and not reply.stop_reason  # only a bare message may lack one
        if reply.error or not (is_malformed or ending_of(reply.stop_reason) in ("blocked", "tools")):
            return reply
        for part in (part for body in reply.bodies for part in self.read(body)[1]):
            if part.kind != "thinking" and (part.kind != "text" or part.text.strip()):
                return reply
        is_full = reply.stop_reason == "model_context_window_exceeded"
        said = f"the reply is empty, and its stop reason is {shown(reply.stop_reason)}"
        return replace(
            reply, bodies=[], error=Failure("CONTEXT_OVERFLOW" if is_full else "PROVIDER_ERROR", said)
        )


class _Checked(Assembler):
    def __init__(self, format: ProviderFormat, assembler: Assembler) -> None:
        self._format = format
        self._assembler = assembler

    def feed(self, chunk: Json) -> Sequence[Delta]:
        shapes.check_reply(chunk, self._format.name)
        return self._assembler.feed(chunk)

    def reply(self) -> Reply | None:
        reply = self._assembler.reply()
        return reply and self._format.judged(reply)
