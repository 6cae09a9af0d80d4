"""What the example says and does: two tools of a bookshop, and a model that is scripted or real."""

import json
import os
import re
import uuid

import anyio
import httpx2
import openai

from turnlog import summarizers

SYSTEM = "You help the customers of a small bookshop. This customer's last order is number 1042."
NEED_APPROVAL = {"refund_order"}
_ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": _ORDER}}
    for name, description in [("track_order", "Say where an order is."), ("refund_order", "Refund an order.")]
]


def run_tool(name, arguments):
    outcome = "refunded in full" if name == "refund_order" else "on its way, and due on Thursday"
    return f"Order {arguments.get('order')} is {outcome}."


def choose_model(name):
    return RealModel(name) if name else ScriptedModel()


class RealModel:
    """Any model behind Chat Completions. The SDK reads OPENAI_API_KEY and OPENAI_BASE_URL."""

    compact_at = 60_000

    def __init__(self, name):
        self.name, self.client = name, openai.AsyncOpenAI()
        self.summarize = summarizers.openai(self.client, name)


STORY = (
    "The shop opened at nine, but the cat opened it at six. She walked the shelves from Atlases to Zoology, "
    "and wherever a book stood out of line she sat on it until somebody noticed.\n\n"
    "One winter the owner lost the ledger, and with it every order since autumn. He turned the place over "
    "twice. Then he followed the cat, who led him past each gap on the shelves in the order in which the "
    "books had left, and he wrote the whole ledger out again behind her.\n\n"
    "It was right to the last penny. He has kept a log ever since, and she sleeps on that."
)


class ScriptedModel:
    """It answers the SDK in place of a server, and knows three things: orders, refunds and one story."""

    name = "scripted"
    compact_at = 700
    _pace = float(os.environ.get("CHAT_PACE", "0.06"))  # seconds a word

    def __init__(self):
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._respond))
        self.client = openai.AsyncOpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)

    def _respond(self, request):
        chunks = self._chunks(json.loads(request.content)["messages"][-1])
        return httpx2.Response(
            200, content=(f"data: {json.dumps(chunk)}\n\n".encode() async for chunk in chunks)
        )

    async def summarize(self, request):
        async for word in self._words("The customer chatted with the bookshop. Their last order is 1042."):
            yield word

    async def _chunks(self, last):
        asked, tool = last["content"].lower(), None
        if last["role"] == "tool":
            text = "Understood, I have left it as it is." if "declined" in asked else last["content"]
        elif "refund" in asked:
            text, tool = "I can do that, once you confirm it.", "refund_order"
        elif "order" in asked:
            text, tool = "Let me look.", "track_order"
        elif "story" in asked:
            text = STORY
        else:
            text = f"You said “{last['content'][:200]}”. I only know about orders, refunds and one story."
        async for word in self._words(text):
            yield {"choices": [{"delta": {"content": word}}]}
        if tool:
            function = {"name": tool, "arguments": json.dumps({"order": 1042})}
            call = {"id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": function}
            yield {"choices": [{"delta": {"tool_calls": [call]}}]}
        yield {"choices": [{"delta": {}, "finish_reason": "tool_calls" if tool else "stop"}]}

    async def _words(self, text):
        for word in re.findall(r"\S+\s*", text):
            await anyio.sleep(self._pace)
            yield word
