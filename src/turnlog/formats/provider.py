"""What the providers' formats share: each refuses what is in the shape of another."""

from collections.abc import Callable, Sequence
from typing import Any

from turnlog.formats import shapes
from turnlog.formats.base import Assembler, Format, Reply
from turnlog.log.events import Delta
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
        return self._read_reply(response)

    def assembler(self) -> Assembler:
        return _Checked(self.name, self._assembler())


class _Checked(Assembler):
    def __init__(self, format: str, assembler: Assembler) -> None:
        self._format = format
        self._assembler = assembler

    def feed(self, chunk: Json) -> Sequence[Delta]:
        shapes.check_reply(chunk, self._format)
        return self._assembler.feed(chunk)

    def reply(self) -> Reply | None:
        return self._assembler.reply()
