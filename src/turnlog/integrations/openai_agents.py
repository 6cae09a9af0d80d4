"""A `Session` for the OpenAI Agents SDK."""

from typing import Any, cast

from turnlog import AsyncConversation
from turnlog.integrations import checked, needs_extra

with needs_extra("openai-agents"):
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem
    from agents.memory import OpenAIResponsesCompactionArgs, await_session_mutation
    from agents.run import CallModelData, ModelInputData

from turnlog.integrations.openai_agents_items import (
    FORMAT,
    FRAMEWORK,
    items_in,
    items_of,
    message_of,
    without_repeats,
)
from turnlog.integrations.openai_agents_run import Run
from turnlog.integrations.openai_agents_runner import current_run, follow_runs

Wrapper = RunContextWrapper[Any] | None  # the runner passes it to a session whose four methods all take it


class TurnlogSession:
    """Keeps an agent's items in a conversation. Each run with it is a turn, with its calls and tool runs."""

    def __init__(self, chat: AsyncConversation, session_settings: SessionSettings | None = None) -> None:
        self.chat = checked(chat, AsyncConversation, "TurnlogSession")
        self.session_id = chat.id
        self.session_settings: SessionSettings | None = SessionSettings().resolve(session_settings)
        follow_runs(TurnlogSession)

    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper = None
    ) -> list[TResponseInputItem]:
        """The context, or its last `limit` items: exactly as they were given, where they are still there."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        run = self._run()
        if wrapper is not None and run is None:
            await self.chat.compact_if_due()  # for a run through another session, which has no turn
        context = await self.chat.context()
        if run and run.history is None:
            run.history = context
        items = items_in(context)
        # As in `SQLiteSession`, a negative limit is none.
        kept = items if limit is None or limit < 0 else items[max(len(items) - limit, 0) :]
        return cast("list[TResponseInputItem]", kept)

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        """Store the items. A cancellation waits for that, so that the runner knows what was stored."""
        run = self._run()
        await await_session_mutation(self._append(items) if run is None else run.save(items))

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Take the last item off the context. The log keeps it."""
        await self._leave_turn()
        popped = await await_session_mutation(self.chat.pop())
        items = items_of([popped]) if popped else []
        return cast("TResponseInputItem", items[-1]) if items else None

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Start again from nothing. This is not erasure: the log keeps every item."""
        await self._leave_turn()
        if await self.chat.position():
            await await_session_mutation(self.chat.rewind(0))

    async def run_compaction(self, args: OpenAIResponsesCompactionArgs | None = None) -> None:
        """Compact, in one event, if the conversation's policy says so or `args` has `force`."""
        if args and args.get("force"):
            await self.chat.compact()
        elif self._run() is None:  # a turn asks the policy itself
            await self.chat.compact_if_due()

    async def record(self, data: CallModelData[Any]) -> ModelInputData:
        """A `call_model_input_filter` that stores a receipt in a run that is given some other session."""
        if current_run():
            return data.model_data
        # The runner drops repeated items after the filter, so a true receipt must drop them first.
        items, instructions = without_repeats(data.model_data.input), data.model_data.instructions
        await self.chat.record(
            {"instructions": instructions, "input": items}, format=FORMAT, framework=FRAMEWORK
        )
        return ModelInputData(input=items, instructions=instructions)

    def _run(self) -> Run | None:
        run = current_run()
        return run if run and run.session is self else None

    async def _append(self, items: list[TResponseInputItem]) -> None:
        await self.chat.append([message_of(item) for item in items])

    async def _leave_turn(self) -> None:
        """A turn cannot go on once its items are taken away, so the rest of its run has none."""
        if run := self._run():
            await run.end()
