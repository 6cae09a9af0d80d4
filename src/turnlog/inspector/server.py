"""The HTTP server. It listens on loopback, and answers only under its own address and token."""

import logging
import secrets
import socketserver
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl

from turnlog import Store, TurnlogError
from turnlog.inspector import conversation, overview
from turnlog.inspector.exchange import Query, Response, as_json

_log = logging.getLogger(__name__)
_Route = Callable[[Store, Query], Response]
_PAGES: dict[str, _Route] = {
    "": overview.conversations,
    "search": overview.search,
    "usage": overview.usage,
    "failures": overview.failures,
    "chat": conversation.chat_page,
    "file": conversation.file,
}
_DATA: dict[str, _Route] = {
    "data": conversation.data,
    "request": conversation.request,
    "hits": conversation.hits,
}
_STATUS = {
    "NOT_FOUND": 404,
    "REDACTED": 410,
    "INVALID_OPTIONS": 400,
    "LIMIT_EXCEEDED": 400,
    "INVALID_MESSAGE": 422,
}
_REFUSED = Response(b"Open the address that `turnlog serve` printed.\n", "text/plain", 403)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Inspector(socketserver.ThreadingTCPServer):
    """Listens from the moment that it is made. `serve_forever` answers, until `shutdown`. Port 0 is any."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, store: Store, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self._store = store
        self._host = f"127.0.0.1:{self.server_address[1]}"
        # A cookie would go to every other server on this machine, so the token is in the path.
        self._token = secrets.token_urlsafe(24)
        self.url = f"http://{self._host}/{self._token}/"

    def answer(self, hosts: list[str], target: str) -> Response:
        path, _, query = target.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        # Any site can point a name of its own at this machine, and a browser would then let it read.
        is_own_host = hosts in ([self._host], [self._host.removesuffix(":80")])
        if not is_own_host or not secrets.compare_digest(token.encode(), self._token.encode()):
            return _REFUSED
        if not slash:
            return Response(b"", status=303, headers={"Location": self.url})
        try:
            if not (route := _PAGES.get(name) or _DATA.get(name)):
                raise TurnlogError("NOT_FOUND", "there is no such page")
            return route(self._store, Query(parse_qsl(query)))
        except TurnlogError as error:
            code, message = str(error.code), error.message
        except Exception as error:
            _log.exception("the inspector could not show %r", name)
            code, message = type(error).__name__, "the inspector failed; its terminal has the details"
        status = _STATUS.get(code, 500)
        if name in _DATA:
            return as_json({"code": code, "message": message}, status)
        return overview.error_page(code, message, status)


class _Handler(BaseHTTPRequestHandler):
    server: Inspector
    timeout = 60
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        response = self.server.answer(self.headers.get_all("Host", []), self.path)
        self.send_response(response.status)
        own = {"Content-Type": response.media_type, "Content-Length": str(len(response.body))}
        for name, value in (_HEADERS | own | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # the reader has moved on
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Addresses hold the token and what was searched for, so none is printed."""
