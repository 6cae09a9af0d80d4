"""A conversation as one HTML file that needs no server and no network."""

from turnlog import Conversation
from turnlog.viewer.collecting import collect
from turnlog.viewer.page import page

__all__ = ["render"]


def render(chat: Conversation) -> str:
    """The page. Its policy lets in only its own script and style, by their hashes."""
    return page(collect(chat), served=False)
