"""Real turns against llama.cpp, in each API that it serves. `scripts/real_model.py` sets it up."""

import json
import runpy
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import anthropic
import openai
import pytest

from turnlog import LayeredCompactor, Message, Store

SETUP = runpy.run_path(str(Path(__file__).parents[1] / "scripts/real_model.py"))
WINDOW = 2048
LIMITS = {"openai-chat": "max_tokens", "openai-responses": "max_output_tokens", "anthropic": "max_tokens"}


@pytest.fixture(scope="module")
def address():
    if not (SETUP["SERVER"].exists() and SETUP["MODEL"].exists()):
        pytest.skip("llama.cpp or its model is missing; run scripts/real_model.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size {WINDOW} --parallel 1 --threads 1".split()
    command = [SETUP["SERVER"], "--model", SETUP["MODEL"], *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_ready(f"http://127.0.0.1:{port}"):
                assert server.poll() is None, "llama-server ended before it was ready"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_ready(address):
    with (
        suppress(OSError),
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/health"),
    ):
        return True
    return False


def client_for(format, address, bodies):
    """The SDK's client, which adds the body of each request to `bodies`."""
    sdk = anthropic if format == "anthropic" else openai
    http = sdk.DefaultHttpxClient(
        trust_env=False, event_hooks={"request": [lambda request: bodies.append(request.content)]}
    )
    if sdk is anthropic:
        return anthropic.Anthropic(api_key="none", base_url=address, http_client=http, max_retries=0)
    return openai.OpenAI(api_key="none", base_url=f"{address}/v1", http_client=http, max_retries=0)


def ledger(rows):
    """Each digit is a token, so 400 rows are past the window."""
    return "Note these: " + " ".join(str(7919 * n % 100_000) for n in range(rows))


def converse(chat, format, client):
    """Long notes are appended between turns, so that the server refuses them and need not read them."""
    fields = {"model": "smollm2", "system": "Be brief.", "temperature": 0, LIMITS[format]: 8}
    for question, rows in (("Hello.", 20), ("What was noted?", 400), ("Thank you.", 0)):
        with chat.turn(question) as turn, turn.stream(client, **fields) as call:
            streamed = "".join(call)
        assert streamed and chat.context().messages[-1].text == streamed
        if rows:
            chat.append(
                [Message.user(ledger(rows)), Message.user("That is all."), Message.assistant("Kept.")]
            )


def test_turns_go_on_past_the_window_and_replay_exactly(address, tmp_path):
    """One test takes all three formats, so that a parallel run starts one server."""
    compactor = LayeredCompactor(100_000, preserve_recent=2, summarize=lambda request: "Figures were noted.")
    for format in LIMITS:
        bodies = []
        client = client_for(format, address, bodies)
        with client, Store(str(tmp_path / "chat.db"), compaction=compactor) as store:
            converse(store.conversation(format, format=format), format, client)

        with Store(str(tmp_path / "chat.db")) as store:
            chat = store.conversation(format, format=format)
            calls = [call for call in chat.calls() if call.purpose == "reply"]
            codes = [call.error and call.error.code for call in calls]
            assert codes == [None, None, "CONTEXT_OVERFLOW", None], format
            assert {turn.status for turn in chat.transcript().turns} == {"complete"}
            assert all(0 < call.usage.input_tokens < WINDOW for call in calls if not call.error)
            assert [chat.replay(call.id, raw=True) for call in calls] == bodies
            assert "Figures were noted." in json.dumps(chat.replay(calls[-1].id))
            assert store.verify().ok
