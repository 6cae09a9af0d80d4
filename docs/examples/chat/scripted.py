"""A stand-in for a model's server, so that the example needs no key. Your own app can delete it."""

import json
import os
import re
import uuid
from itertools import takewhile

import anyio
import httpx2
import openai

PACE = float(os.environ.get("CHAT_PACE", "0.06"))  # seconds a word
STORY = (
    "The shop opened at nine, but the cat opened it at six. She walked the shelves from Atlases to Zoology, "
    "and wherever a book stood out of line she sat on it until somebody noticed.\n\n"
    "One winter the owner lost the ledger, and with it every order since autumn. He turned the place over "
    "twice. Then he followed the cat, who led him past each gap on the shelves in the order in which the "
    "books had left, and he wrote the whole ledger out again behind her.\n\n"
    "It was right to the last penny. He has kept a log ever since, and she sleeps on that."
)


def client():
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    return openai.AsyncOpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)


def respond(request):
    script = choose(json.loads(request.content))
    return httpx2.Response(
        200,
        content=(
            f"data: {json.dumps({'choices': [choice]})}\n\n".encode() async for choice in stream(*script)
        ),
    )


def choose(request):
    """The reply's text, then any tool that it calls and the orders that it calls it for."""
    messages = request["messages"]
    said = messages[-1]["content"]
    if "tools" not in request:
        return "The customer chatted with the bookshop. Their last order is 1042.", None, []
    if messages[-1]["role"] == "tool":
        results = takewhile(lambda message: message["role"] == "tool", reversed(messages))
        text = " ".join(reversed([result["content"] for result in results]))
        return text.replace("The user declined.", "Understood, I have left it as it is."), None, []
    if not isinstance(said, str):
        return "Thank you, I have your file. A real model would read it.", None, []
    orders = [int(number) for number in re.findall(r"\b\d{1,9}\b", said)] or [1042]
    if "refund" in said.lower():
        return "I can do that, once you confirm it.", "refund_order", orders
    if "order" in said.lower():
        return "Let me look.", "track_order", orders
    if "story" in said.lower():
        return STORY, None, []
    return f"You said:\n{said[:200]}\nI only know about orders, refunds and one story.", None, []


async def stream(text, tool, orders):
    for word in re.findall(r"\S+\s*", text):
        await anyio.sleep(PACE)
        yield {"delta": {"content": word}}
    for index, order in enumerate(orders):
        function = {"name": tool, "arguments": json.dumps({"order": order})}
        call = {
            "index": index,
            "id": f"call_{uuid.uuid4().hex[:8]}",
            "type": "function",
            "function": function,
        }
        yield {"delta": {"tool_calls": [call]}}
    yield {"delta": {}, "finish_reason": "tool_calls" if tool else "stop"}
