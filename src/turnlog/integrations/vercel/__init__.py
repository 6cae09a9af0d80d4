"""A conversation for the Vercel AI SDK's `useChat`: its messages, its stream and its requests."""

from turnlog.integrations.vercel.chunks import Translator
from turnlog.integrations.vercel.requests import Answer, Request, read
from turnlog.integrations.vercel.serving import HEADERS, encode, history, stream
from turnlog.integrations.vercel.ui_messages import messages

__all__ = ["HEADERS", "Answer", "Request", "Translator", "encode", "history", "messages", "read", "stream"]
