"""How a graph's messages stand to the conversation: they may lack its start, or hold what it has left."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnlog import AsyncConversation
from turnlog.integrations import needs_extra
from turnlog.integrations.langchain_messages import Spellings, id_of, request_end

with needs_extra("langchain"):
    from langchain_core.messages import BaseMessage

# In the graph's state: the ids of its messages that `chat.rewind` took back. A thread that has the key has
# been recorded before, and so holds the whole history.
REWOUND = "turnlog_rewound"

State = Mapping[str, Any]


class Thread:
    """The graph's messages during one run."""

    def __init__(self, spellings: Spellings) -> None:
        self.spellings = spellings
        self.given: list[BaseMessage] = []  # as the run began
        self.is_new = False  # all that the run was given is new to the conversation
        self.rewound: set[str | None] = set()
        self.missed: list[BaseMessage] = []  # what other runs added while this one waited for its turn
        self._lent: list[BaseMessage] = []
        self._lent_at = 0
        self._taken_back: tuple[int, list[BaseMessage]] = (0, [])

    async def lend_history(self, chat: AsyncConversation, messages: list[BaseMessage]) -> None:
        """Put the conversation's earlier messages before the graph's, where all middleware sees them.

        The list is changed in place, since an update of the state would be streamed to the caller as news.
        """
        context = await chat.context()
        ids = {message.id for message in messages}
        earlier = self.spellings.for_model(context)
        end = next((at for at, message in enumerate(earlier) if message.id in ids), len(earlier))
        self.is_new = end == len(earlier)
        if self.is_new and any(message.type == "ai" for message in self.given):
            self.is_new = False  # the caller keeps the history, under ids of its own
            return
        self._lent, self._lent_at = earlier[:end], context.position
        for number, message in enumerate(self._lent):
            message.id = message.id or f"turnlog-{context.position}-{number}"
        messages[:0] = self._lent

    def take_history_back(self, messages: list[BaseMessage]) -> None:
        """So that the caller gets only its own messages."""
        if lent := {message.id for message in self._lent}:
            first = next((at for at, message in enumerate(messages) if message.id in lent), 0)
            self._taken_back = first, [message for message in messages if message.id in lent]
            messages[:] = [message for message in messages if message.id not in lent]

    async def catch_up(self, chat: AsyncConversation, inputs: int) -> None:
        """Called once a turn with this many messages has begun."""
        context = await chat.context()
        if context.position > self._lent_at + 1 + inputs:
            lent = {message.id for message in self._lent}
            ids = {id_of(m) for m in context.messages[: -inputs or None] if m.position > self._lent_at}
            now = self.spellings.for_model(context)
            self.missed = [message for message in now if message.id in ids - lent - {None}]

    def request(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """What the run was given, in the form that other middleware has by now given to it."""
        now = {message.id: message for message in messages}
        start = request_end(self.given)
        asked = [now[message.id] for message in self.given[start:] if message.id in now]
        earlier = [now.get(message.id, message) for message in self.given[:start]]
        return [*earlier, *(asked or messages[request_end(messages) :])] if self.given else list(messages)

    def whole(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The graph's messages as the conversation should hold them."""
        place, lent = self._taken_back
        whole = [*messages[:place], *lent, *messages[place:]]
        if self.missed:
            old = {message.id for message in self._lent}
            place = max((at + 1 for at, message in enumerate(whole) if message.id in old), default=0)
            whole[place:place] = self.missed
        return [message for message in whole if message.id not in self.rewound] if self.rewound else whole

    def with_lent(self, messages: Sequence[Any]) -> list[Any]:
        return [*self._lent, *messages]

    async def find_branch(self, chat: AsyncConversation, state: State) -> None:
        """Deal with a graph whose last message is on a branch that the conversation has left.

        If the conversation went on from there, the graph has returned to that branch. If not, it was
        rewound behind the graph's back, and the graph's later messages are passed over.
        """
        self.rewound = set(state.get(REWOUND, ()))
        messages = [message for message in state["messages"] if message.id not in self.rewound]
        last = next((message.id for message in reversed(messages) if message.type == "ai"), None)
        context = (await chat.context()).messages
        if not last or any(id_of(message) == last for message in reversed(context)):
            return
        history = await chat.history()
        live = set(map(id_of, history))
        rewinds = [] if last in live else [e.seq for e in await chat.events() if e.kind == "rewind"]
        for rewind in reversed(rewinds):
            if last in (left := set(map(id_of, await chat.history(rewind - 1)))):
                if history and history[-1].position > rewind:
                    await chat.rewind(rewind - 1)
                else:
                    self.rewound |= left - live - {None}
                return
