"""The same agent with and without the adapter, on a real client: the model and the caller get the same."""

import json
import re
import threading

import httpx2
import pytest
from langchain.agents import create_agent, middleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.integrations.common import statuses
from turnlog import recorded
from turnlog.integrations import ag_ui
from turnlog.integrations.langchain import TurnlogMiddleware, messages_of

THREAD = {"configurable": {"thread_id": "c"}}
ADDRESS = "bob@example.com"


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Eta(BaseModel):
    days: int


@tool
def lookup(order: str) -> str:
    """Find an order."""
    return f"order {order} is " + "on its way, " * 40


class Provider:
    """Looks two orders up for each question, and then answers. The requests numbered in `fails` fail."""

    def __init__(self, answer="Shipped.", fails=()):
        self.answer, self.fails, self.bodies, self.lock = answer, fails, [], threading.Lock()

    def model(self, name="m", records=True):
        transport = httpx2.MockTransport(self.respond)
        clients = [httpx2.Client(transport=transport), httpx2.AsyncClient(transport=transport)]
        sync, other = map(recorded, clients) if records else clients
        options = {"api_key": "KEY-1234", "base_url": "http://127.0.0.1:1/v1", "max_retries": 0}
        return ChatOpenAI(model=name, temperature=0.5, http_client=sync, http_async_client=other, **options)

    def respond(self, request):
        with self.lock:
            self.bodies.append(request.content)
            number = len(self.bodies)
        if number in self.fails:
            return httpx2.Response(500, json={"error": {"message": "down"}})
        message = {"role": "assistant", **self.reply(json.loads(request.content), number)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        return httpx2.Response(200, json={"id": "r", "model": "m", "choices": [choice], "usage": usage})

    def reply(self, body, number):
        names = [tool["function"]["name"] for tool in body.get("tools", ())]
        if body["messages"][-1]["role"] == "user" and names:
            calls = [(names[0] if "lookup" not in names else "lookup", {"order": order}) for order in "ab"]
        elif "Eta" in names:
            calls = [("Eta", {"days": 2})]
        elif "response_format" in body:
            return {"content": '{"days": 2, "tools": ["lookup"]}'}
        else:
            return {"content": self.answer}
        functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        calls = [{"id": f"c{number}{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
        return {"content": None, "tool_calls": calls}


@middleware.before_agent(can_jump_to=["end"])
def refuses(state, runtime):
    if "1" in state["messages"][-1].text:
        return {"messages": [AIMessage("I cannot.")], "jump_to": "end"}


@middleware.after_agent
def censors(state, runtime):
    return {"messages": [AIMessage("Withheld.", id=state["messages"][-1].id)]}


@middleware.after_model
def edits_in_place(state, runtime):
    last = state["messages"][-1]
    last.content = last.text.replace(ADDRESS, "them")
    return {"messages": [last]}


@middleware.before_model
def trims(state, runtime):
    if len(messages := state["messages"]) > 6 and messages[-1].type == "human":
        return {"messages": [RemoveMessage(message.id) for message in messages[:5]]}


@middleware.dynamic_prompt
def counts(request):
    return f"There are {len(request.messages)} messages."


@tool("lookup")
def broken(order: str) -> str:
    """Find an order."""
    if order == "a":
        raise RuntimeError("broken")
    return "found"


@tool("lookup")
def leaks(order: str) -> str:
    """Find an order."""
    return f"sent to {ADDRESS}"


@tool("lookup")
def asks(order: str) -> str:
    """Find an order."""
    return str(interrupt("Sure?")) if order == "a" else "found"


def pii(strategy, **where):
    return middleware.PIIMiddleware("email", strategy=strategy, **where)


def approval(*decisions):
    decisions = [{"type": kind} if isinstance(kind, str) else kind for kind in decisions]
    asking = middleware.HumanInTheLoopMiddleware({"lookup": True})
    return lambda p: {"middleware": [asking], "resume": Command(resume={"decisions": decisions})}


def using(make, **options):
    return lambda provider: {"middleware": [make(provider)], **options}


MAIL = {"answer": f"Mail {ADDRESS}"}
EDIT = {"type": "edit", "edited_action": {"name": "lookup", "args": {"order": "z"}}}
CLEAR = middleware.ClearToolUsesEdit(trigger=200, keep=1)
CASES = {
    "plain": lambda p: {},
    "summarization": using(
        lambda p: middleware.SummarizationMiddleware(p.model(), trigger=("messages", 7), keep=("messages", 3))
    ),
    "context editing": using(lambda p: middleware.ContextEditingMiddleware(edits=[CLEAR])),
    "trimming": using(lambda p: trims),
    "dynamic prompt": using(lambda p: counts),
    "todo list": using(lambda p: middleware.TodoListMiddleware()),
    "model call limit": using(lambda p: middleware.ModelCallLimitMiddleware(run_limit=1)),
    "tool call limit": using(lambda p: middleware.ToolCallLimitMiddleware(run_limit=1)),
    "tool selector": using(lambda p: middleware.LLMToolSelectorMiddleware(model=p.model())),
    "tool emulator": using(lambda p: middleware.LLMToolEmulator(model=p.model()), in_any_order=True),
    "model retry": using(lambda p: middleware.ModelRetryMiddleware(initial_delay=0), fails=(1, 3)),
    "model fallback": using(lambda p: middleware.ModelFallbackMiddleware(p.model("other")), fails=(2,)),
    "tool retry": using(lambda p: middleware.ToolRetryMiddleware(initial_delay=0), tools=[broken]),
    "failed model": lambda p: {"fails": (2,)},
    "pii in a question": using(lambda p: pii("redact"), question=ADDRESS),
    "pii in a reply": using(lambda p: pii("mask", apply_to_output=True), **MAIL),
    "pii blocks a reply": using(lambda p: pii("block", apply_to_output=True), **MAIL),
    "pii in a result": using(lambda p: pii("redact", apply_to_tool_results=True), tools=[leaks]),
    "guardrail before": using(lambda p: refuses),
    "guardrail after": using(lambda p: censors, **MAIL),
    "edit in place": using(lambda p: edits_in_place, **MAIL),
    "approve and reject": approval("approve", "reject"),
    "edit and approve": approval(EDIT, "approve"),
    "interrupt in a tool": lambda p: {"tools": [asks], "resume": Command(resume="yes")},
    "breakpoint": lambda p: {"interrupt_after": ["tools"], "resume": None},
    "output by tool": lambda p: {"response_format": ToolStrategy(Eta)},
    "output by provider": lambda p: {"response_format": ProviderStrategy(Eta)},
}


async def converse(case, chat, *, checkpointer=True, is_async=False):
    """What the model got, and what the caller got, over three questions."""
    provider = Provider()
    options = CASES[case](provider)
    provider.answer, provider.fails = options.pop("answer", "Shipped."), options.pop("fails", ())
    question, in_any_order = options.pop("question", "Where?"), options.pop("in_any_order", False)
    resumes = [options.pop("resume")] if "resume" in options else []
    options["middleware"] = [*options.get("middleware", ()), *([TurnlogMiddleware(chat)] if chat else [])]
    saver = InMemorySaver() if checkpointer else None
    agent = create_agent(provider.model(), options.pop("tools", [lookup]), checkpointer=saver, **options)
    got = []
    for number in range(3):
        for given in [{"messages": f"{number}: {question}"}, *resumes]:
            try:
                state = await agent.ainvoke(given, THREAD) if is_async else agent.invoke(given, THREAD)
            except Exception as error:
                got.append(repr(error))
                continue
            said = [(m.type, m.content, getattr(m, "tool_calls", None)) for m in state["messages"]]
            got.append((said if checkpointer else said[-1], state.get("structured_response"), sorted(state)))
    return sorted(provider.bodies) if in_any_order else provider.bodies, got


def receipts(chat):
    return sorted(chat.replay(call.id, raw=True) for call in chat.calls())


@pytest.mark.anyio
@pytest.mark.parametrize("case", CASES)
async def test_the_model_and_the_caller_get_the_same(case, chat, astore, store):
    bodies, got = await converse(case, None)
    assert await converse(case, chat) == (bodies, got)
    assert await converse(case, astore.conversation("async"), is_async=True) == (bodies, got)
    chats = [chat, store.conversation("async")]
    if "resume" not in CASES[case](Provider()):  # turnlog can stand in for the checkpointer
        chats.append(store.conversation("alone"))
        assert (await converse(case, chats[-1], checkpointer=False))[0] == bodies
    ends = got[1::2] if len(got) > 3 else got
    for each in chats:
        assert receipts(each) == sorted(bodies)
        assert statuses(each) == ["error" if isinstance(end, str) else "complete" for end in ends]
        answered = [call for call in each.calls() if call.status == "complete"]
        assert len(answered) == len(bodies) - len(CASES[case](Provider()).get("fails", ()))
        assert {call.usage.output_tokens for call in answered} == {5}
        assert ADDRESS not in str(ag_ui.messages(each.transcript()))


def test_a_blocked_question_is_a_failed_turn_that_shows_none_of_it(chat):
    agent = create_agent(Provider().model(), middleware=[pii("block"), TurnlogMiddleware(chat)])
    with pytest.raises(middleware.PIIDetectionError):
        agent.invoke({"messages": ADDRESS})
    assert statuses(chat) == ["error"] and ADDRESS not in str(ag_ui.messages(chat.transcript()))


def test_a_receipt_has_the_schema_and_the_settings_and_no_credential(chat):
    @middleware.wrap_model_call
    def sets(request, handler):
        return handler(request.override(model_settings={"seed": 7, "extra_headers": {"X-Key": "KEY-5678"}}))

    options = {"response_format": ProviderStrategy(Eta), "middleware": [sets, TurnlogMiddleware(chat)]}
    create_agent(Provider().model(records=False), **options).invoke({"messages": "When?"})
    receipt = chat.replay(chat.calls()[0].id)
    assert receipt["response_format"]["schemas"][0]["schema"] == Eta.model_json_schema()
    assert (receipt["settings"], receipt["parameters"]["temperature"]) == ({"seed": 7}, 0.5)
    assert not re.search(r"KEY-\d", str(receipt))


def test_the_caller_is_streamed_none_of_the_history(chat):
    agent = create_agent(Provider().model(), middleware=[TurnlogMiddleware(chat)])
    agent.invoke({"messages": "first"})
    assert "first" not in str(list(agent.stream({"messages": "second"}, stream_mode="updates")))
    assert [m.text for m in agent.invoke({"messages": "third"})["messages"]] == ["third", "Shipped."]
    assert len(chat.context().messages) == 6


def test_a_stream_that_is_closed_cancels_its_turn(chat):
    agent = create_agent(Provider().model(), [lookup], middleware=[TurnlogMiddleware(chat)])
    for update in (stream := agent.stream({"messages": "q"})):
        if "model" in update:
            stream.close()
    assert statuses(chat) == ["cancelled"] and [call.status for call in chat.calls()] == ["complete"]


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["sync", "async", "sync tool"])
async def test_each_sub_agent_gets_a_child_conversation(store, astore, chat, mode):
    provider = Provider()
    mine = [TurnlogMiddleware(chat if mode == "sync" else astore.conversation("c"))]
    researcher = create_agent(provider.model(), middleware=mine)

    def research(order: str) -> str:
        """Ask the researcher."""
        return researcher.invoke({"messages": order})["messages"][-1].text

    async def aresearch(order: str) -> str:
        """Ask the researcher."""
        return (await researcher.ainvoke({"messages": order}))["messages"][-1].text

    agent = create_agent(provider.model(), [aresearch if mode == "async" else research], middleware=mine)
    agent.invoke({"messages": "q"}) if mode == "sync" else await agent.ainvoke({"messages": "q"})
    [turn] = chat.transcript().turns
    children = [store.conversation(part.conversation) for part in turn.parts if part.conversation]
    assert [[m.text for m in child.history()] for child in children] == [["a", "Shipped."], ["b", "Shipped."]]
    kept = sorted(body for each in (chat, *children) for body in receipts(each))
    assert len(kept) == 4 and (mode == "sync tool" or kept == sorted(provider.bodies))
    assert turn.status == "complete"


@pytest.mark.anyio
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_parallel", [False, True])
async def test_agents_that_are_nodes_of_a_graph(store, astore, chat, is_async, is_parallel):
    async def run(mine):
        provider, graph = Provider(), StateGraph(MessagesState)
        for name in "AB":
            graph.add_node(name, create_agent(provider.model(), system_prompt=name, middleware=mine))
            graph.add_edge(START if is_parallel or name == "A" else "A", name)
        app = graph.compile(checkpointer=InMemorySaver())
        for question in ({"messages": "first"}, {"messages": "second"}):
            state = await app.ainvoke(question, THREAD) if is_async else app.invoke(question, THREAD)
        return sorted(provider.bodies), [message.text for message in state["messages"]]

    bodies, said = await run([])
    assert await run([TurnlogMiddleware(astore.conversation("c") if is_async else chat)]) == (bodies, said)
    children = [store.conversation(id) for turn in chat.transcript().turns for id in turn.conversations]
    assert len(children) == 2 * is_parallel and set(statuses(chat)) == {"complete"}
    assert sorted(body for each in (chat, *children) for body in receipts(each)) == bodies


def test_a_plain_node_uses_langchains_own_messages(store):
    chat, provider = store.conversation("c", format="langchain"), Provider()
    model = provider.model().bind_tools([lookup])
    with chat.turn(HumanMessage("q")) as turn:
        for _ in range(2):
            with turn.call(framework="langchain", system="Be brief.") as call:
                call.complete(reply := model.invoke(messages_of(call.request)))
            chat.append([lookup.invoke(wanted) for wanted in reply.tool_calls])
    held = messages_of(chat.context())
    assert [message.type for message in held] == ["human", "ai", "tool", "tool", "ai"] and held[-1] == reply
    assert [message.text for message in chat.mirror([*held, HumanMessage("next")]).added] == ["next"]
    assert receipts(chat) == sorted(provider.bodies) and chat.calls()[0].usage.output_tokens == 5
