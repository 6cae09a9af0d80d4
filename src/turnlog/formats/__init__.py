"""Provider formats: one module each, and the repair and translation that they share. There is no I/O."""

from turnlog.formats.base import Assembler, Format, Rendering, Repair, Reply
from turnlog.formats.edits import compose, map_results, placeholder, tool_result, without_part
from turnlog.formats.failures import is_overflow
from turnlog.formats.pairing import exchanges, pair
from turnlog.formats.registry import get, parse, read_request, recognise
from turnlog.formats.rendering import Renderer
from turnlog.formats.translation import convert
from turnlog.log.format_table import NAMES

__all__ = [
    "NAMES",
    "Assembler",
    "Format",
    "Renderer",
    "Rendering",
    "Repair",
    "Reply",
    "compose",
    "convert",
    "exchanges",
    "get",
    "is_overflow",
    "map_results",
    "pair",
    "parse",
    "placeholder",
    "read_request",
    "recognise",
    "tool_result",
    "without_part",
]
