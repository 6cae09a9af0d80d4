"""A bookshop's assistant: its model, its two tools, and the loop that answers a turn."""

import os

import openai
import scripted

from turnlog import AutoCompactor, summarizers

if MODEL := os.environ.get("CHAT_MODEL"):
    client, budget = openai.AsyncOpenAI(), None  # the budget follows from the model's name
else:
    MODEL, client, budget = "scripted", scripted.client(), 8000

# A turn would summarise through its own client. The Compact button has no turn, so it needs a summariser.
COMPACTOR = AutoCompactor(budget, summarizers.openai(client, MODEL))
SYSTEM = "You help the customers of a small bookshop. This customer's last order is number 1042."
MAX_STEPS = 20
NEED_APPROVAL = {"refund_order"}
_ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": _ORDER}}
    for name, description in [("track_order", "Say where an order is."), ("refund_order", "Refund an order.")]
]


def run_tool(name, arguments):
    outcome = "refunded in full" if name == "refund_order" else "on its way, and due on Thursday"
    return f"Order {arguments.get('order')} is {outcome}."


async def answer(turn, decisions):
    """Go on until all is answered. Gives `False` if it paused for the person to approve a tool."""
    for _ in range(MAX_STEPS):
        for wanted in await turn.pending():
            approved = decisions.pop(wanted.id, None) if wanted.name in NEED_APPROVAL else True
            if approved is not None:
                async with turn.tool(wanted) as tool:
                    output = run_tool(wanted.name, wanted.arguments) if approved else "The user declined."
                    await tool.complete(output)
        if await turn.pending():
            await turn.pause()
            return False
        async with turn.stream(client, model=MODEL, system=SYSTEM, tools=TOOLS) as call:
            async for _ in call:
                pass  # the text reaches every page through `follow`
        if not call.tool_calls and not turn.queued:
            return True
    raise RuntimeError(f"the model had not finished after {MAX_STEPS} steps")
