"""A conversation as one HTML file that needs no server and no network."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined

from turnlog import Conversation
from turnlog.viewer.collecting import collect

__all__ = ["render"]

_SCRIPTS = ("data.js", "rows.js", "chart.js", "transcript.js", "inspector.js", "main.js")


def render(chat: Conversation) -> str:
    """The page. Its policy lets in only its own script and style, by their hashes."""
    info = chat.info()
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    # With no "<" in it, stored text cannot end the element that holds it.
    data = msgspec.json.encode(collect(chat)).decode().replace("<", "\\u003c")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(_asset("page.html"))
    return template.render(
        info=info, data=data, script=script, style=style, script_hash=_hash(script), style_hash=_hash(style)
    )


def _asset(name: str) -> str:
    return (files(__name__) / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return b64encode(sha256(text.encode()).digest()).decode()
