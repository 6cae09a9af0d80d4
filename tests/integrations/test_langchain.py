import asyncio
from contextvars import Context

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    after_model,
    before_model,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.caches import InMemoryCache
from langchain_core.language_models.fake_chat_models import (
    FakeListChatModel,
    FakeListChatModelError,
    GenericFakeChatModel,
)
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from tests.integrations.common import (
    SECRET,
    assert_forgotten,
    assert_usable,
    compactor,
    in_another_process,
    lookup,
    replays,
    statuses,
    stored_bytes,
)
from tests.scripted import refused, summarising
from turnlog import Store
from turnlog.integrations.langchain import TurnlogMiddleware

THREAD = {"configurable": {"thread_id": "c"}}
ONE_RUN = ["user", "assistant", "tool", "tool", "assistant"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Model(GenericFakeChatModel):
    received: list
    disable_streaming: bool = True

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        self.received.append(messages_to_dict(messages[1:]))
        assert messages[0].content == "Be brief."
        return super()._generate(messages, *args, **options)


class Script:
    """Replies, among which an exception is raised."""

    def __init__(self, replies):
        self.replies = iter(replies)

    def __iter__(self):
        return self

    def __next__(self):
        if isinstance(reply := next(self.replies), Exception):
            raise reply
        return reply


def steps(*numbers):
    for n in numbers:
        calls = [{"name": "lookup", "args": {"order": x}, "id": f"c{n}{x}"} for x in "ab"]
        yield AIMessage("", tool_calls=calls)
        yield AIMessage(f"answer {n}")


class Shop:
    def __init__(self, chat, replies, *, tools=(lookup,), before=(), streams=False, **options):
        model = Model(messages=Script(replies), received=[], disable_streaming=not streams)
        self.received = model.received
        middleware = [*before, TurnlogMiddleware(chat)]
        self.agent = create_agent(model, tools, system_prompt="Be brief.", middleware=middleware, **options)

    def ask(self, question, config=THREAD):
        return self.agent.invoke({"messages": [HumanMessage(question)]}, config)


def roles(chat):
    return [message.role for message in chat.history()]


def texts(messages):
    return [message["data"]["content"] for message in messages]


def replayed(chat):
    return [messages_to_dict(messages_from_dict(request["messages"])) for request in replays(chat)]


def converse(target, first, last):
    numbers = range(int(first), int(last))
    with Store(target, compaction=compactor()) as store:
        shop = Shop(store.conversation("c"), steps(*numbers), checkpointer=InMemorySaver())
        for n in numbers:
            shop.ask(f"question {n}")
    return shop.received


def test_replay_is_what_the_model_got_across_a_compaction_and_a_restart(target, chat):
    received = in_another_process(__name__, "converse", target, "0", "4") + converse(target, 4, 7)
    assert replayed(chat) == received
    assert "EARLIER ORDERS" in str(received[8]) and "question 0" not in str(received[8])
    assert {call.framework for call in chat.calls() if call.purpose == "reply"} == {"langchain"}
    assert replays(chat)[0]["system"] == "Be brief."
    assert roles(chat) == ONE_RUN * 7
    assert statuses(chat) == ["complete"] * 7
    assert_usable(chat)


@pytest.mark.parametrize("memory", ["none", "checkpointer", "caller"])
def test_whoever_else_keeps_the_messages_each_is_stored_once(chat, memory):
    shop = Shop(chat, steps(0, 1, 2), checkpointer=InMemorySaver() if memory == "checkpointer" else None)
    kept = []
    for _ in range(3):
        state = shop.agent.invoke({"messages": [*kept, HumanMessage("again")]}, THREAD)
        kept = state["messages"] if memory == "caller" else []
    assert roles(chat) == ONE_RUN * 3
    assert [len(messages) for messages in shop.received] == [1, 4, 6, 9, 11, 14]
    assert [message.body for message in chat.history()][-5:] == messages_to_dict(state["messages"][-5:])


def test_a_thread_from_before_the_log_is_taken_over(chat):
    saver = InMemorySaver()
    model = Model(messages=steps(0), received=[])
    before = create_agent(model, [lookup], system_prompt="Be brief.", checkpointer=saver)
    before.invoke({"messages": "question 0"}, THREAD)
    Shop(chat, steps(1), checkpointer=saver).ask("question 1")
    assert roles(chat) == ONE_RUN * 2 and len(statuses(chat)) == 2


@pytest.mark.anyio
async def test_async_runs_and_a_conversation_for_each_thread(astore, store):
    shop = Shop(lambda runtime: astore.conversation(runtime.execution_info.thread_id), steps(0, 1))
    for name in "xy":
        await shop.agent.ainvoke({"messages": name}, {"configurable": {"thread_id": name}})
        assert roles(store.conversation(name)) == ONE_RUN
    with refused("INVALID_OPTIONS", "needs Conversation"):
        shop.ask("q")


def test_a_streamed_run_is_stored_whole(chat):
    shop = Shop(chat, ["It is on its way."], streams=True)
    chunks = [chunk.text for chunk, _ in shop.agent.stream({"messages": "q"}, stream_mode="messages")]
    assert len(chunks) > 3
    assert [message.text for message in chat.history()] == ["q", "".join(chunks)]
    assert statuses(chat) == ["complete"]


@pytest.mark.anyio
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_stream_that_breaks_keeps_its_text(achat, chat, is_async):
    model = FakeListChatModel(responses=["Half of it"], error_on_chunk_number=4)
    agent = create_agent(model, middleware=[TurnlogMiddleware(achat if is_async else chat)])
    with pytest.raises(FakeListChatModelError):
        if is_async:
            async for _ in agent.astream({"messages": "q"}, stream_mode="messages"):
                pass
        else:
            list(agent.stream({"messages": "q"}, stream_mode="messages"))
    assert [message.text for message in chat.history()] == ["q", "Half"]
    assert statuses(chat) == ["error"]
    assert_usable(chat)


def test_a_failed_model_ends_the_turn_and_the_graph_can_go_on(chat):
    first, second = steps(0)
    shop = Shop(chat, [first, RuntimeError("down"), second], checkpointer=InMemorySaver())
    with pytest.raises(RuntimeError, match="down"):
        shop.ask("q")
    assert statuses(chat) == ["error"]
    assert_usable(chat)
    shop.agent.invoke(None, THREAD)
    assert roles(chat) == ONE_RUN and replayed(chat) == shop.received


def test_each_retry_has_a_receipt_and_no_second_copy(chat):
    retry = ModelRetryMiddleware(initial_delay=0, jitter=False)
    Shop(chat, [RuntimeError("down"), *steps(0)], before=[retry]).ask("q")
    assert [call.status for call in chat.calls()] == ["error", "complete", "complete"]
    assert roles(chat) == ONE_RUN


def test_a_reply_that_the_graph_never_took_is_not_sent_back(chat):
    @wrap_model_call
    def twice(request, handler):
        handler(request)
        return handler(request)

    shop = Shop(chat, ["rejected", "taken"], before=[twice])
    shop.ask("q")
    assert list(map(texts, shop.received)) == [["q"], ["q"]]
    assert [message.text for message in chat.history()] == ["q", "rejected", "taken"]
    assert said(chat) == [["q", "taken"]]


def test_a_failed_tool_holds_no_lease_and_is_not_run_again(chat):
    @tool("lookup")
    def broken(order: str) -> str:
        """Find an order."""
        raise RuntimeError("broken")

    shop = Shop(chat, [next(steps(0)), "sorry"], tools=[broken], checkpointer=InMemorySaver())
    with pytest.raises(RuntimeError, match="broken"):
        shop.ask("q")
    assert_usable(chat)
    shop.ask("well?")
    assert str(shop.received[-1]).count("interrupted") == 2
    assert statuses(chat) == ["error", "complete"]


@pytest.mark.anyio
async def test_a_cancelled_model_call_cancels_the_turn(achat, chat):
    started = asyncio.Event()

    class Hangs(GenericFakeChatModel):
        async def _agenerate(self, *args, **options):
            started.set()
            await asyncio.Event().wait()

    agent = create_agent(Hangs(messages=iter([])), middleware=[TurnlogMiddleware(achat)])
    task = asyncio.create_task(agent.ainvoke({"messages": "q"}))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert statuses(chat) == ["cancelled"]
    assert_usable(chat)


def test_an_interrupt_leaves_the_turn_paused_until_it_is_resumed(chat):
    options = {"before": [HumanInTheLoopMiddleware({"lookup": True})], "checkpointer": InMemorySaver()}
    first, second = steps(0)
    assert Shop(chat, [first], **options).ask("q")["__interrupt__"]
    assert statuses(chat) == ["paused"]
    assert_usable(chat)
    decisions = [{"type": "approve"}, {"type": "reject"}]
    Shop(chat, [second], **options).agent.invoke(Command(resume={"decisions": decisions}), THREAD)
    assert roles(chat) == ONE_RUN and statuses(chat) == ["complete"]


def test_going_back_to_an_earlier_checkpoint_rewinds(chat):
    shop = Shop(chat, ["one", "two", "three"], checkpointer=InMemorySaver())
    shop.ask("first")
    earlier = shop.agent.get_state(THREAD).config
    shop.ask("second")
    shop.ask("second, edited", earlier)
    assert texts(shop.received[-1]) == ["first", "one", "second, edited"]
    assert [len(turn.alternatives) for turn in chat.transcript().turns] == [0, 1]


def test_what_other_middleware_changes_is_what_the_model_gets(chat):
    @wrap_model_call
    def retrieve(request, handler):
        return handler(request.override(messages=[*request.messages[1:], HumanMessage("retrieved")]))

    pii = PIIMiddleware("email", apply_to_output=True)
    shop = Shop(chat, ["ask b@example.com", "fine"], before=[pii, retrieve], checkpointer=InMemorySaver())
    shop.ask("first")
    shop.ask("I am a@example.com")
    assert texts(shop.received[1]) == ["ask [REDACTED_EMAIL]", "I am [REDACTED_EMAIL]", "retrieved"]
    assert replayed(chat) == shop.received
    assert "retrieved" not in [message.text for message in chat.history()]


def test_an_excluded_part_does_not_come_back_from_the_checkpointer(chat):
    shop = Shop(chat, [AIMessage(["kept", "gone"]), "fine"], checkpointer=InMemorySaver())
    shop.ask("q")
    chat.exclude(chat.history()[-1].id, part=1)
    shop.ask("next")
    assert texts(shop.received[-1]) == ["q", ["kept"], "next"]


def test_broken_text_is_not_taken_for_a_revision(chat):
    shop = Shop(chat, ["half \ud83d", "fine"], checkpointer=InMemorySaver())
    shop.ask("q")
    shop.ask("next")
    assert [message.text for message in chat.history()] == ["q", "half \ufffd", "next", "fine"]


def test_runs_that_end_on_a_tool_end_their_turn(chat):
    class Eta(BaseModel):
        days: int

    Shop(chat, steps(0), tools=[tool(lookup, return_direct=True)]).ask("q")
    reply = AIMessage("", tool_calls=[{"name": "Eta", "args": {"days": 2}, "id": "e"}])
    Shop(chat, [reply], response_format=ToolStrategy(Eta)).ask("when?")
    assert roles(chat) == [*ONE_RUN[:-1], "user", "assistant", "tool"]
    assert statuses(chat) == ["complete"] * 2


def test_a_long_tool_loop_compacts_between_calls(chat):
    chat.set_compaction(summarising(triggers={"before_call"}))
    shop = Shop(chat, steps(0), checkpointer=InMemorySaver())
    shop.ask("q")
    assert sorted(texts(shop.received[1])) == ["SUMMARY", "q"]
    assert roles(chat) == ONE_RUN


def test_redacted_text_does_not_come_back_from_the_checkpointer(tmp_path):
    target = str(tmp_path / "chat.db")
    with Store(target) as store:
        chat = store.conversation("c")
        shop = Shop(chat, [SECRET, *steps(1)], checkpointer=InMemorySaver())
        shop.ask(SECRET)
        chat.redact(*[message.id for message in chat.history()])
        assert "SECRET" in str(shop.ask("next"))
        assert texts(shop.received[1]) == ["[redacted]", "[redacted]", "next"]
    assert_forgotten(target)


def test_the_log_grows_in_step_with_the_conversation(tmp_path):
    target, sizes = str(tmp_path / "chat.db"), [0]
    with Store(target) as store:
        shop = Shop(store.conversation("c"), steps(*range(24)), checkpointer=InMemorySaver())
        for n in range(24):
            shop.ask(f"question {n}")
            if n % 8 == 7:
                sizes.append(stored_bytes(target))
    assert sizes[3] - sizes[2] < 1.15 * sizes[1]


@pytest.mark.parametrize("by", ["stop", "rival"])
def test_a_run_whose_turn_is_cancelled_while_its_tools_run_goes_no_further(chat, by):
    @tool("lookup")
    def slow(order: str) -> str:
        """Find an order."""
        if order == "a":
            chat.cancel(chat.transcript().turns[-1].id)
        if order == "a" and by == "rival":
            Context().run(Shop(chat, ["rival's answer"]).ask, "rival")
        return "found"

    shop = Shop(chat, steps(0), tools=[slow])
    with refused("CANCELLED"):
        shop.ask("q")
    assert len(shop.received) == 1
    assert statuses(chat) == ["cancelled", "complete"][: 1 + (by == "rival")]
    assert_usable(chat)


@pytest.mark.parametrize("pauses", [False, True])
def test_an_agent_that_middleware_runs_leaves_the_turn_alone(store, chat, pauses):
    @after_model
    def overtake(state, runtime):
        before = [HumanInTheLoopMiddleware({"lookup": True})] if pauses else []
        Shop(chat, steps(1), before=before, checkpointer=InMemorySaver()).ask("second")

    Shop(chat, ["one"], before=[overtake]).ask("first")
    assert statuses(chat) == ["complete"] and said(chat) == [["first", "one"]]
    [child] = chat.transcript().turns[0].conversations
    assert statuses(store.conversation(child)) == ["paused" if pauses else "complete"]


@pytest.mark.anyio
async def test_concurrent_runs_take_turns(achat, chat):
    shop = Shop(achat, ["fine"] * 6)
    await asyncio.gather(*[shop.agent.ainvoke({"messages": f"question {n}"}) for n in range(6)])
    assert roles(chat) == ["user", "assistant"] * 6


def test_going_back_to_a_checkpoint_that_was_compacted_rewinds(chat):
    shop = Shop(chat, ["one", "two", "three"], checkpointer=InMemorySaver())
    shop.ask("first")
    earlier = shop.agent.get_state(THREAD).config
    shop.ask("second")
    chat.set_compaction(summarising())
    chat.compact()
    shop.ask("second, edited", earlier)
    assert texts(shop.received[-1]) == ["first", "one", "second, edited"]


def said(chat):
    return [[part.text for part in turn.parts] for turn in chat.transcript().turns]


def before_the_model(shop):
    return next(state for state in shop.agent.get_state_history(THREAD) if state.next == ("model",))


@pytest.mark.parametrize("kept", [1, 2, 3])
def test_trimming_the_graphs_messages_is_not_going_back(chat, kept):
    @before_model
    def trim(state, runtime):
        if len(messages := state["messages"]) > 3:
            return {"messages": [RemoveMessage(message.id) for message in messages[kept:-1]]}

    shop = Shop(chat, ["a0", "a1", "a2"], before=[trim], checkpointer=InMemorySaver())
    shop.agent.invoke({"messages": [SystemMessage("rules"), HumanMessage("q0")]}, THREAD)
    shop.ask("q1")
    shop.ask("q2")
    assert said(chat) == [["rules", "q0", "a0"], ["q1", "a1"], ["q2", "a2"]]


@pytest.mark.parametrize("question", ["second", "edited"])
def test_a_reply_that_is_made_again_from_a_checkpoint_is_an_alternative(chat, question):
    shop = Shop(chat, ["one", "two", "again", "three"], checkpointer=InMemorySaver())
    shop.ask("first")
    shop.ask("second")
    point = before_the_model(shop)
    asked = HumanMessage(question, id=point.values["messages"][-1].id)
    shop.agent.invoke(None, shop.agent.update_state(point.config, {"messages": [asked]}))
    shop.ask("third")
    assert texts(shop.received[-1]) == ["first", "one", question, "again", "third"]
    assert said(chat) == [["first", "one"], [question, "again"], ["third", "three"]]
    assert statuses(chat) == ["complete"] * 3
    [first] = chat.transcript().turns[1].alternatives
    assert [part.text for part in first.parts] == ["second", "two"]


def test_the_graph_can_return_to_a_branch_that_it_left(chat):
    shop = Shop(chat, ["one", "a", "b", "more"], checkpointer=InMemorySaver())
    shop.ask("first")
    fork = shop.agent.get_state(THREAD).config
    shop.ask("A")
    left = shop.agent.get_state(THREAD).config
    shop.ask("B", fork)
    shop.ask("go on", left)
    assert texts(shop.received[-1]) == ["first", "one", "A", "a", "go on"]
    assert statuses(chat) == ["complete"] * 3


def test_a_rewind_of_the_conversation_is_not_undone_by_the_checkpointer(chat):
    shop = Shop(chat, ["one", "two", "three"], checkpointer=InMemorySaver())
    shop.ask("first")
    shop.ask("second")
    chat.rewind(chat.transcript().turns[-1].id)
    shop.ask("third")
    assert texts(shop.received[-1]) == ["first", "one", "third"]


def test_a_reply_from_the_models_cache_can_be_loaded_again(chat):
    model = FakeListChatModel(responses=["hello"], cache=InMemoryCache())
    model.invoke("q")
    agent = create_agent(model, middleware=[TurnlogMiddleware(chat)])
    for question in ("q", "next"):
        agent.invoke({"messages": question})
    assert said(chat) == [["q", "hello"], ["next", "hello"]]


@pytest.mark.parametrize("after_tools", [False, True])
def test_a_retry_does_not_get_the_text_of_the_stream_that_broke(chat, after_tools):
    class Breaks(Model):
        def _stream(self, messages, *args, **options):
            reply = self._generate(messages).generations[0].message
            yield ChatGenerationChunk(message=AIMessageChunk(reply.content, tool_calls=reply.tool_calls))
            if reply.content == "Half":
                raise RuntimeError("cut")

    replies = [next(steps(0))] * after_tools + ["Half", "Whole"]
    model = Breaks(messages=iter(replies), received=[], disable_streaming=False)
    middleware = [ModelRetryMiddleware(initial_delay=0, jitter=False), TurnlogMiddleware(chat)]
    agent = create_agent(model, [lookup], system_prompt="Be brief.", middleware=middleware)
    list(agent.stream({"messages": "q"}, stream_mode="messages"))
    assert model.received[-1] == model.received[-2]
    assert statuses(chat) == ["complete"]
    assert chat.context().messages[-1].text == "Whole" and "Half" not in str(chat.context().render())


def test_a_reply_that_other_middleware_replaces_does_not_cancel_the_turn(chat):
    @wrap_model_call
    def shout(request, handler):
        [reply] = handler(request).result
        return AIMessage(reply.text.upper(), tool_calls=reply.tool_calls)

    shop = Shop(chat, steps(0, 1), before=[shout], checkpointer=InMemorySaver())
    shop.ask("first")
    shop.ask("second")
    assert statuses(chat) == ["complete"] * 2
    assert [m.role for m in chat.context().messages] == ONE_RUN * 2
    assert texts(shop.received[2])[-2:] == ["ANSWER 0", "second"]


def test_a_client_that_gives_replies_ids_of_its_own_stores_each_once(chat):
    shop, kept = Shop(chat, ["one", "two"]), [HumanMessage("first", id="1")]
    shop.agent.invoke({"messages": kept})
    shop.agent.invoke({"messages": [*kept, AIMessage("one", id="2"), HumanMessage("second", id="3")]})
    assert said(chat) == [["first", "one"], ["second", "two"]] and statuses(chat) == ["complete"] * 2


def test_a_human_message_from_a_tool_is_part_of_the_turn(chat):
    @tool("lookup")
    def shows(order: str, runtime: ToolRuntime):
        """Find an order."""
        found = [ToolMessage("found", tool_call_id=runtime.tool_call_id)]
        return Command(update={"messages": found + [HumanMessage("a picture")] * (order == "b")})

    Shop(chat, steps(0), tools=[shows]).ask("q")
    assert said(chat) == [["q", "found", "found", "a picture", "answer 0"]] and statuses(chat) == ["complete"]


def test_messages_that_other_middleware_puts_in_keep_their_places(chat):
    @wrap_model_call
    def change(request, handler):
        messages = []
        for message in request.messages:
            if message.text == "second":
                messages.append(HumanMessage("retrieved"))
            is_result = isinstance(message, ToolMessage)
            messages.append(ToolMessage("short", tool_call_id=message.tool_call_id) if is_result else message)
        return handler(request.override(messages=messages))

    shop = Shop(chat, [*steps(0), "fine"], before=[change], checkpointer=InMemorySaver())
    shop.ask("first")
    shop.ask("second")
    assert texts(shop.received[1]) == ["first", "", "short", "short"]
    assert texts(shop.received[2]) == ["first", "", "short", "short", "answer 0", "retrieved", "second"]


@pytest.mark.parametrize("again", ["retry", "fallback"])
def test_a_reply_that_is_stopped_is_not_tried_again(chat, again):
    class Stopped(Model):
        def _generate(self, *args, **options):
            chat.cancel(chat.transcript().turns[-1].id)
            return super()._generate(*args, **options)

    model = Stopped(messages=iter(["late"] * 3), received=[])
    other = ModelRetryMiddleware(initial_delay=0) if again == "retry" else ModelFallbackMiddleware(model)
    agent = create_agent(model, system_prompt="Be brief.", middleware=[other, TurnlogMiddleware(chat)])
    with refused("CANCELLED"):
        agent.invoke({"messages": "q"})
    assert len(model.received) == 1 and statuses(chat) == ["cancelled"]


def test_an_edited_question_is_still_on_the_branch_that_it_came_from(chat):
    shop = Shop(chat, [RuntimeError("down"), "two", "other", "three"], checkpointer=InMemorySaver())
    with pytest.raises(RuntimeError):
        shop.ask("first")
    point = before_the_model(shop)
    shop.ask("second")
    left = shop.agent.get_state(THREAD).config
    edited = HumanMessage("edited", id=point.values["messages"][0].id)
    shop.agent.invoke(None, shop.agent.update_state(point.config, {"messages": [edited]}))
    shop.ask("third", left)
    assert list(map(texts, shop.received[2:])) == [["edited"], ["first", "second", "two", "third"]]
