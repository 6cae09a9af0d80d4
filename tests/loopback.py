"""A fake of all four provider APIs on loopback, for the real SDK clients.

    with Provider(Say(calls=[("lookup", {"id": 7})]), Say("It has shipped.")) as provider:
        provider.anthropic().messages.create(...)
        provider.received  # the bodies, as they arrived

Each request gets the next answer of the script; a callable is asked `(format, body)` for every request from
then on. Like a provider, it refuses a history that is not valid, and thinking whose prefix has changed.
"""

import base64
import hashlib
import json
import struct
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.formats.validity import HISTORY, problems

_PATHS = {"/chat/completions": "openai-chat", "/responses": "openai-responses", "/messages": "anthropic"}
_PATHS |= dict.fromkeys(
    ("/invoke", "/invoke-with-response-stream", "awPredict"), "anthropic"
)  # Bedrock, Vertex


@dataclass
class Say:
    text: str = ""
    calls: tuple | list = ()  # (name, arguments)
    thinking: str = ""
    input_tokens: int | None = None  # by default, a quarter of the request's size
    cut_after: int | None = None  # a stream ends after this many chunks


@dataclass
class Raw:
    """These bytes, as they are: a recorded stream, or an error."""

    body: bytes
    status: int = 200
    content_type: str = "text/event-stream"
    stalls: bool = False  # the server then waits, with the response unfinished, until the client hangs up


def refusal(format, message, code=None):
    error = {"message": message, "type": "invalid_request_error", "code": code}
    if format == "gemini":
        error = {"message": message, "code": 400, "status": "INVALID_ARGUMENT"}
    return Raw(json.dumps({"type": "error", "error": error}).encode(), 400, "application/json")


def overflow(format):
    """Each provider's own words for a context that is too long."""
    if format == "anthropic":
        return refusal(format, "prompt is too long: 208310 tokens > 200000 maximum")
    if format == "gemini":
        words = "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."
        return refusal(format, words)
    return refusal(format, "Please reduce the length of the messages.", "context_length_exceeded")


class Provider:
    def __init__(self, *script):
        self.script = list(script)
        self.received = []
        self.bodies, self.paths, self.headers = [], [], []  # of each request, as they arrived
        self.hung_up = threading.Event()
        self._clients = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *raised):
        for client in self._clients:
            client.close()
        self._server.shutdown()
        self._server.server_close()

    def openai(self):
        import openai

        return self._keep(openai.OpenAI(base_url=self.url + "/v1", api_key="test", max_retries=0))

    def anthropic(self):
        import anthropic

        return self._keep(anthropic.Anthropic(base_url=self.url, api_key="test", max_retries=0))

    def gemini(self):
        from google import genai

        return self._keep(genai.Client(api_key="test", vertexai=False, http_options={"base_url": self.url}))

    def _keep(self, client):
        self._clients.append(client)
        return client

    def answer(self, format, body, streamed):
        self.received.append(body)
        found = [] if isinstance(body[HISTORY[format]], str) else problems(body, format)
        if found or (format == "anthropic" and (found := list(_broken_signatures(body)))):
            return refusal(format, f"invalid history: {found}")
        said = self.script[0](format, body) if callable(self.script[0]) else self.script.pop(0)
        if isinstance(said, Raw):
            return said
        whole, chunks = spell(format, said, body, len(self.received))
        if not streamed:
            return Raw(json.dumps(whole).encode(), content_type="application/json")
        events = [
            (f"event: {c['type']}\n" if "type" in c else "") + f"data: {json.dumps(c)}\n\n" for c in chunks
        ]
        events += ["data: [DONE]\n\n"] * (format == "openai-chat")
        return Raw("".join(events[: said.cut_after]).encode())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, sent = self.server.provider, self.rfile.read(int(self.headers["Content-Length"]))
        provider.bodies.append(sent)
        provider.paths.append(self.path)
        provider.headers.append(dict(self.headers))
        body = json.loads(sent)
        path = self.path.partition("?")[0]
        format = next((name for end, name in _PATHS.items() if path.endswith(end)), "gemini")
        answer = provider.answer(format, body, body.get("stream") or "stream" in path)
        if path.endswith("response-stream") and answer.status == 200:
            answer = Raw(_aws_frames(answer.body), content_type="application/vnd.amazon.eventstream")
        self.protocol_version = "HTTP/1.1"
        self.send_response(answer.status)
        self.send_header("Connection", "close")
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(answer.body) + answer.stalls))
        self.send_header("Retry-After-Ms", "1")
        with suppress(ConnectionError):  # the client may have given up
            self.end_headers()
            self.wfile.write(answer.body)
            if answer.stalls:
                self.connection.settimeout(10)
                self.rfile.read(1)
        if answer.stalls:
            provider.hung_up.set()

    def log_message(self, *args):
        pass


def _aws_frames(events):
    """Server-sent events in the binary framing that Bedrock streams."""
    named = {b":event-type": b"chunk", b":message-type": b"event", b":content-type": b"application/json"}
    headers = b"".join(
        struct.pack("!B", len(k)) + k + struct.pack("!BH", 7, len(v)) + v for k, v in named.items()
    )
    frames = b""
    for data in (line[6:] for line in events.splitlines() if line.startswith(b"data: ")):
        payload = b'{"bytes":"%b"}' % base64.b64encode(data)
        prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
        frame = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
        frames += frame + struct.pack("!I", zlib.crc32(frame))
    return frames


def _signature(body, messages):
    signed = json.dumps([body.get("system"), body.get("tools"), messages], sort_keys=True)
    return hashlib.sha256(signed.encode()).hexdigest()


def _broken_signatures(body):
    for at, message in enumerate(body["messages"]):
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "thinking" and block["signature"] != _signature(body, body["messages"][:at]):
                yield f"messages.{at}: the block is bound to a different conversation"


def spell(format, said, body, n=1):
    """The `n`th answer to `body`, as a whole response and as the chunks of a stream."""
    tokens = len(json.dumps(body)) // 4 if said.input_tokens is None else said.input_tokens
    speller = {
        "openai-chat": _chat,
        "openai-responses": _responses,
        "anthropic": _anthropic,
        "gemini": _gemini,
    }
    return speller[format](said, body, n, tokens)


def _pieces(text):
    return [text[at : at + 8] for at in range(0, len(text), 8)]


def _chat(said, body, n, tokens):
    message = {"role": "assistant", "content": said.text or None, "refusal": None}
    deltas = [{"role": "assistant", "content": None, "refusal": None}]
    if said.thinking:
        message["reasoning_content"] = said.thinking
    deltas += [{"reasoning_content": piece} for piece in _pieces(said.thinking)]
    deltas += [{"content": piece} for piece in _pieces(said.text)]
    for at, (name, arguments) in enumerate(said.calls):
        call, text = {"id": f"call_{n}_{at}", "type": "function"}, json.dumps(arguments)
        message.setdefault("tool_calls", []).append(call | {"function": {"name": name, "arguments": text}})
        deltas.append({"tool_calls": [call | {"index": at, "function": {"name": name, "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": at, "function": {"arguments": piece}}]} for piece in _pieces(text)
        ]
    head = {
        "id": f"chatcmpl-{n}",
        "created": 1,
        "model": body.get("model"),
        "object": "chat.completion.chunk",
    }
    usage = {"usage": {"prompt_tokens": tokens, "completion_tokens": 7, "total_tokens": tokens + 7}}
    end = {"index": 0, "finish_reason": "tool_calls" if said.calls else "stop"}
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [head | {"choices": [end | {"delta": {}}]}, head | usage | {"choices": []}]
    return head | usage | {"object": "chat.completion", "choices": [end | {"message": message}]}, chunks


def _responses(said, body, n, tokens):
    items = []  # each item, its emptied field, and the type and text of its deltas
    if said.thinking:
        summary = [{"type": "summary_text", "text": said.thinking}]
        item = {"type": "reasoning", "id": f"rs_{n}", "summary": summary, "encrypted_content": f"sealed-{n}"}
        items.append((item, {"summary": []}, "reasoning_summary_text", said.thinking))
    if said.text:
        block = {"type": "output_text", "text": said.text, "annotations": []}
        item = {"type": "message", "id": f"msg_{n}", "role": "assistant", "status": "completed"}
        items.append(
            (item | {"content": [block]}, {"content": [block | {"text": ""}]}, "output_text", said.text)
        )
    for at, (name, arguments) in enumerate(said.calls):
        item = {"type": "function_call", "id": f"fc_{n}_{at}", "call_id": f"call_{n}_{at}", "name": name}
        text = json.dumps(arguments)
        items.append((item | {"arguments": text}, {"arguments": ""}, "function_call_arguments", text))
    head = {
        "id": f"resp_{n}",
        "object": "response",
        "created_at": 1,
        "model": body.get("model"),
        "error": None,
    }
    usage = {"input_tokens": tokens, "output_tokens": 7, "total_tokens": tokens + 7}
    whole = head | {"status": "completed", "output": [item for item, *_ in items], "usage": usage}
    chunks = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for at, (item, empty, kind, text) in enumerate(items):
        place = {"output_index": at, "item_id": item["id"], "content_index": 0, "summary_index": 0}
        chunks.append({"type": "response.output_item.added", "output_index": at, "item": item | empty})
        chunks += [
            place | {"type": f"response.{kind}.delta", "delta": p, "logprobs": []} for p in _pieces(text)
        ]
        chunks.append({"type": "response.output_item.done", "output_index": at, "item": item})
    chunks.append({"type": "response.completed", "response": whole})
    return whole, [chunk | {"sequence_number": at} for at, chunk in enumerate(chunks)]


def _anthropic(said, body, n, tokens):
    blocks = []  # each block, its emptied fields, and its deltas
    if said.thinking:
        signed = {"signature": _signature(body, body["messages"])}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(said.thinking)]
        block = {"type": "thinking", "thinking": said.thinking} | signed
        blocks.append(
            (block, {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta"} | signed])
        )
    if said.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(said.text)]
        blocks.append(({"type": "text", "text": said.text}, {"text": ""}, deltas))
    for at, (name, arguments) in enumerate(said.calls):
        deltas = [
            {"type": "input_json_delta", "partial_json": piece} for piece in _pieces(json.dumps(arguments))
        ]
        block = {"type": "tool_use", "id": f"toolu_{n}_{at}", "name": name, "input": arguments}
        blocks.append((block, {"input": {}}, deltas))
    head = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": body.get("model")}
    head["usage"] = {"input_tokens": tokens, "output_tokens": 7}
    end = {"stop_reason": "tool_use" if said.calls else "end_turn", "stop_sequence": None}
    chunks = [{"type": "message_start", "message": head | {"content": [], "stop_reason": None}}]
    for at, (block, empty, deltas) in enumerate(blocks):
        chunks.append({"type": "content_block_start", "index": at, "content_block": block | empty})
        chunks += [{"type": "content_block_delta", "index": at, "delta": delta} for delta in deltas]
        chunks.append({"type": "content_block_stop", "index": at})
    chunks += [
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]
    return head | end | {"content": [block for block, *_ in blocks]}, chunks


def _gemini(said, body, n, tokens):
    def response(parts, **end):
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": 7}
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **end}], "usageMetadata": usage}

    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in said.calls]
    if calls:
        calls[0]["thoughtSignature"] = "c2ln+/+/bmVk"
    texts = [
        {"text": text} | extra
        for text, extra in ((said.thinking, {"thought": True}), (said.text, {}))
        if text
    ]
    chunks = [response([part | {"text": piece}]) for part in texts for piece in _pieces(part["text"])]
    chunks.append(response(calls or [{"text": ""}], finishReason="STOP"))
    return response(texts + calls, finishReason="STOP"), chunks
