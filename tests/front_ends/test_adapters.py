"""Each framework's agent, with a tool and an approval, as each protocol's client shows it."""

import json
from contextlib import aclosing

import anyio
import pytest
from ag_ui.encoder import EventEncoder

from tests.front_ends.apps import comparable, texts
from tests.loopback import Provider, Say
from turnlog.integrations import ag_ui, vercel

pytestmark = pytest.mark.anyio
PROMPT = "SYSTEM PROMPT"


def track(order: int) -> str:
    """Find an order."""
    return "shipped"


def refund(order: int) -> str:
    """Refund an order."""
    return "refunded"


def openai_agents(store, url):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    from turnlog.integrations.openai_agents import TurnlogSession

    chat, last = store.conversation("c", format="openai-responses"), []
    model = OpenAIResponsesModel("m", AsyncOpenAI(base_url=url, api_key="test", max_retries=0))
    tools = [function_tool(track), function_tool(refund, needs_approval=True)]
    agent = Agent("shop", instructions=PROMPT, model=model, tools=tools)

    async def run(given, answers):
        if answers:
            given = last[-1].to_state()
            for answer, asked in zip(answers, last[-1].interruptions, strict=True):
                (given.approve if answer.approved else given.reject)(asked)
        last.append(Runner.run_streamed(agent, given, session=TurnlogSession(chat)))
        async for _ in last[-1].stream_events():
            pass

    return chat, run


def pydantic_ai(store, url):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from turnlog.integrations.pydantic_ai import TurnlogCapability

    chat = store.conversation("c", format="pydantic-ai")
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="test"))
    tools = [track, Tool(refund, requires_approval=True)]
    agent = Agent(model, system_prompt=PROMPT, tools=tools, output_type=[str, DeferredToolRequests])

    async def drain(context, events):
        async for _ in events:
            pass

    async def run(given, answers):
        results = DeferredToolResults(approvals={answer.call_id: answer.approved for answer in answers})
        await agent.run(
            given,
            deferred_tool_results=results if answers else None,
            capabilities=[TurnlogCapability(chat)],
            event_stream_handler=drain,
        )

    return chat, run


def langchain(store, url):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from turnlog.integrations.langchain import TurnlogMiddleware

    chat = store.conversation("c", format="langchain")
    agent = create_agent(
        ChatOpenAI(model="m", base_url=url, api_key="test", max_retries=0),
        [track, refund],
        system_prompt=PROMPT,
        middleware=[HumanInTheLoopMiddleware({"refund": True}), TurnlogMiddleware(chat)],
        checkpointer=InMemorySaver(),
    )

    async def run(given, answers):
        decisions = [{"type": "approve" if answer.approved else "reject"} for answer in answers]
        given = Command(resume={"decisions": decisions}) if answers else {"messages": given}
        async for _ in agent.astream(given, {"configurable": {"thread_id": "c"}}, stream_mode="messages"):
            pass

    return chat, run


@pytest.fixture(params=[openai_agents, pydantic_ai, langchain])
def shop(request, astore):
    script = (
        Say("Let me look.", [("track", {"order": 7})]),
        Say(calls=[("refund", {"order": 7})]),
        Say("Done."),
    )
    with Provider(*script) as provider:
        yield request.param(astore, provider.url + "/v1")


@pytest.mark.parametrize("approved", [True, False])
async def test_use_chat(shop, page, approved):
    async def server(body):
        request = await vercel.read(chat, body)
        tasks.start_soon(run, request.input, request.answers)
        async for data in vercel.stream(chat, request):
            yield data

    def tools():
        return [part for part in page.state["messages"][-1]["parts"] if "toolCallId" in part]

    chat, run = shop
    await page.open("useChat", server, messages=[])
    async with anyio.create_task_group() as tasks:
        await page.call("sendMessage", {"text": "Refund it"})
    assert [part["state"] for part in tools()] == ["output-available", "approval-requested"]
    assert comparable(page.state["messages"][-1]) == comparable((await vercel.history(chat))[-1])
    await page.call("addToolApprovalResponse", {"id": tools()[1]["approval"]["id"], "approved": approved})
    async with anyio.create_task_group() as tasks:
        state = await page.call("sendMessage")
    assert texts(page) == ["Refund it", "Let me look.", "Done."] and len(state["messages"]) == 2
    assert [part.get("output") for part in tools()] == ["shipped", "refunded" if approved else None]
    assert state["messages"][-1]["metadata"]["status"] == "complete" and state["finishReason"] == "stop"
    assert PROMPT not in page.wire + str(await vercel.history(chat)) and "data-replace" not in page.wire


async def test_ag_ui(shop, page):
    async def server(body):
        asked, cursor = json.loads(body), (await chat.transcript()).cursor
        answers = [
            vercel.Answer(call_id=answer["interruptId"].split("/", 1)[1], part_id="", approved=True)
            for answer in asked.get("resume", ())
        ]
        tasks.start_soon(run, None if answers else "Refund it", answers)
        async with aclosing(chat.follow(cursor)) as updates:
            await anext(updates)
        async for event in ag_ui.events(chat, run_id=asked["runId"]):
            yield EventEncoder().encode(event)

    chat, run = shop
    await page.open("agUi", server)
    async with anyio.create_task_group() as tasks:
        [end] = (await page.call("runAgent"))["ends"]
    [interrupt] = end["outcome"]["interrupts"]
    async with anyio.create_task_group() as tasks:
        state = await page.call(
            "runAgent", {"resume": [{"interruptId": interrupt["id"], "status": "resolved"}]}
        )
    assert state["ends"][-1]["outcome"] == {"type": "success"} and PROMPT not in page.wire
    shown = ["Refund it", "Let me look.", "shipped", None, "refunded", "Done."]
    assert [message.get("content") for message in state["messages"]] == shown


async def test_a_reply_that_langchain_redacts_leaves_the_page(astore, page):
    from langchain.agents import create_agent
    from langchain.agents.middleware import PIIMiddleware
    from langchain_openai import ChatOpenAI

    from turnlog.integrations.langchain import TurnlogMiddleware

    async def server(body):
        request = await vercel.read(chat, body)
        tasks.start_soon(agent.ainvoke, {"messages": request.input})
        async for data in vercel.stream(chat, request):
            yield data

    chat = astore.conversation("c", format="langchain")
    with Provider(Say("Mail bob@example.com")) as provider:
        model = ChatOpenAI(model="m", base_url=provider.url + "/v1", api_key="test", streaming=True)
        middleware = [PIIMiddleware("email", apply_to_output=True), TurnlogMiddleware(chat)]
        agent = create_agent(model, middleware=middleware)
        await page.open("useChat", server, messages=[])
        async with anyio.create_task_group() as tasks:
            await page.call("sendMessage", {"text": "Who?"})
    assert texts(page) == ["Who?", "Mail [REDACTED_EMAIL]"] and "bob@" not in str(await vercel.history(chat))
