"""Histories and fake summarisers that the compaction tests share."""

import json

from turnlog import Compacted, Compaction, LayeredCompactor, Message, Stamp, chars_over_four


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calls(*ids, **arguments):
    function = {"name": "lookup", "arguments": json.dumps(arguments)}
    wanted = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": wanted}


def result(id, text="found"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def chatter(count, start=0, padding=""):
    """Short messages, user first, each with a text that is part of no other."""
    return [
        (assistant if n % 2 else user)(f"This is note {n}.{padding}") for n in range(start, start + count)
    ]


def words(count, word="word"):
    return " ".join(f"{word}{n}" for n in range(1, count + 1))


def bodies(messages):
    return [message.body for message in messages]


def layered(max_tokens=100, **options):
    return LayeredCompactor(max_tokens, **{"estimator": chars_over_four, **options})


class Summariser:
    """Gives its answers in turn, and the last one for ever. An exception is raised, a function called."""

    def __init__(self, *answers):
        self.answers = answers or ("They talked.",)
        self.requests = []

    def __call__(self, request):
        answer = self.answers[min(len(self.requests), len(self.answers) - 1)]
        self.requests.append(request)
        if isinstance(answer, Exception):
            raise answer
        return answer(request) if callable(answer) else answer

    @property
    def prompts(self):
        return [request.prompt for request in self.requests]


def assert_paired(messages):
    """An openai-chat history's tool exchanges are whole."""
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
    assert not waiting


def shrink(state, ctx):
    """A user's own compactor."""
    return Compacted([Message.user("Summary.", stamp=Stamp(ctx.id, "summary"))], summary="Shortened.")


def say(chat, text, reply="Noted.", **fields):
    """One turn of one call. Returns the messages that the model got."""
    with chat.turn(text) as turn, turn.call(**fields) as call:
        call.complete(assistant(reply))
    return call.request["messages"]


def step(turn, id, output="found", **fields):
    """One call that asks for a tool, and the tool's run. Returns the messages that the model got."""
    with turn.call(**fields) as call:
        call.complete(calls(id))
    with turn.tool(call.tool_calls[0]) as tool:
        tool.complete(output)
    return call.request["messages"]


def context(chat):
    return chat.context().render("openai-chat", profile="openai")["messages"]


def attempts(chat):
    """The transcript's compaction parts."""
    return [part for turn in chat.transcript().turns for part in turn.parts if part.kind == "compaction"]


def records(chat):
    """The final events of the attempts."""
    return [event for event in chat.events() if event.kind == "compaction" and event.status != "running"]


def compact_while(chat, action):
    """Compact by hand, running `action(state, ctx)` inside the compactor."""

    def compact(state, ctx):
        action(state, ctx)
        return shrink(state, ctx)

    chat.set_compaction(Compaction(compact, triggers=()))
    return chat.compact()
