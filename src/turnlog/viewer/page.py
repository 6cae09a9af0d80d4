"""The viewer's HTML, which is the same in a file and in the inspector."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from turnlog.values import Json

_SCRIPTS = ("data", "rows", "parts", "chart", "transcript", "request", "panels", "finding", "serving", "main")
_TEMPLATES = Environment(
    loader=PackageLoader("turnlog.viewer", "assets"), autoescape=True, undefined=StrictUndefined
)


def page(data: Json, *, served: bool) -> str:
    """A `served` page may also ask its own server for data and images."""
    script, style = _script(), asset("theme.css") + asset("page.css")
    policy = f"{policy_for(style)}; script-src {_hash(script)}; require-trusted-types-for 'script'"
    return _TEMPLATES.get_template("page.html").render(
        info=data["info"],
        # With no "<" in it, stored text cannot end the element that holds it.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
        script=script,
        style=style,
        served=served,
        policy=policy
        + "; form-action 'none'"
        + ("; connect-src 'self'; img-src 'self' data:" if served else ""),
    )


def policy_for(style: str) -> str:
    """A content security policy that allows this style, and nothing else."""
    return f"default-src 'none'; base-uri 'none'; style-src {_hash(style)}"


@cache
def asset(name: str) -> str:
    return (files("turnlog.viewer") / "assets" / name).read_text("utf-8")


def _script() -> str:
    return "\n".join(asset(f"{name}.js") for name in _SCRIPTS)


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
