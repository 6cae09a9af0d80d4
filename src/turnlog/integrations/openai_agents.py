"""A `Session` for the OpenAI Agents SDK."""

from typing import Any, Final, cast

from turnlog import AsyncConversation, Message, formats
from turnlog.errors import TurnlogError
from turnlog.formats.edits import opaque
from turnlog.integrations import checked, needs_extra
from turnlog.log.messages import Flag
from turnlog.values import Json

with needs_extra("openai-agents"):
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem
    from agents.memory import OpenAIResponsesCompactionArgs
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from agents.run import CallModelData, ModelInputData

Run = RunContextWrapper[Any] | None  # the runner passes it to a session whose four methods all take it

_FORMAT: Final = "openai-responses"
_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "tool_search_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
    "program",
)
_BY_CALL_ID = {*_CALLS, *(f"{call}_output" for call in _CALLS), "tool_search_output"}
_FOLLOWED = {*_CALLS, "reasoning", "mcp_approval_request"}  # later items depend on these


class TurnlogSession:
    """Keeps an agent's items in a conversation. Pass `record` as `call_model_input_filter` for receipts."""

    def __init__(self, chat: AsyncConversation, session_settings: SessionSettings | None = None) -> None:
        self.chat = checked(chat, AsyncConversation, "TurnlogSession")
        self.session_id = chat.id
        self.session_settings: SessionSettings | None = SessionSettings().resolve(session_settings)

    async def get_items(self, limit: int | None = None, *, wrapper: Run = None) -> list[TResponseInputItem]:
        """The context, or its last `limit` items: exactly as they were given, where they are still there."""
        if wrapper is not None and limit is None:
            await self._before_run()
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        context = await self.chat.context()
        messages = context.messages
        if any(map(_needs_rendering, messages)):
            items = context.render(_FORMAT)["input"]
        else:
            items = [item for message in messages for item in _items(message)]
        # As in `SQLiteSession`, a negative limit is none.
        kept = items if limit is None or limit < 0 else items[max(len(items) - limit, 0) :]
        return cast("list[TResponseInputItem]", kept)

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Run = None) -> None:
        """Store all of the items or none."""
        await self.chat.append([_message(item) for item in items])
        # The runner asks for no compaction after a reply that is not from the Responses API.
        last: object = items[-1] if items else None
        if isinstance(last, dict) and last.get("id") == FAKE_RESPONSES_ID:
            await self.chat.compact_if_due()

    async def pop_item(self, *, wrapper: Run = None) -> TResponseInputItem | None:
        """Take the last item off the context. The log keeps it."""
        popped = await self.chat.pop()
        items = _items(popped) if popped else []
        return cast("TResponseInputItem", items[-1]) if items else None

    async def clear_session(self, *, wrapper: Run = None) -> None:
        """Start again from nothing. This is not erasure: the log keeps every item."""
        if await self.chat.position():
            await self.chat.rewind(0)

    async def run_compaction(self, args: OpenAIResponsesCompactionArgs | None = None) -> None:
        """Compact, in one event, if the conversation's policy says so or `args` has `force`."""
        await (self.chat.compact() if args and args.get("force") else self.chat.compact_if_due())

    async def record(self, data: CallModelData[Any]) -> ModelInputData:
        """A `call_model_input_filter` that stores a receipt of the model's input."""
        # The runner drops repeated items after the filter, so a true receipt must drop them first.
        items = _without_repeats(data.model_data.input)
        instructions = data.model_data.instructions
        request = {"instructions": instructions, "input": items}
        await self.chat.record(request, format=_FORMAT, framework="openai-agents")
        return ModelInputData(input=items, instructions=instructions)

    async def _before_run(self) -> None:
        """The runner asks for no compaction after a run that failed, or that ended on a tool's result."""
        last = await self.chat.events(max(await self.chat.position() - 1, 0))
        if last and last[-1].kind != "compaction":
            await self.chat.compact_if_due()


def _without_repeats(items: list[Any]) -> list[Any]:
    """Each item once, in its last form. It stands where it last stood, unless others must follow it."""
    kept: dict[object, Any] = {}
    for index, item in enumerate(items):
        fields = item if isinstance(item, dict) else vars(item)
        key = _identity(fields) or index
        if fields.get("type") not in _FOLLOWED:
            kept.pop(key, None)
        kept[key] = item
    return list(kept.values())


def _identity(item: Json) -> tuple[object, ...] | None:
    kind = item.get("type")
    if item.get("role") or kind == "message":
        return None
    names = ("call_id", "id") if kind in _BY_CALL_ID else ("id", "call_id")
    for name in (*names, "approval_request_id"):
        if isinstance(value := item.get(name), str) and (name, value) != ("id", FAKE_RESPONSES_ID):
            return kind, name, value
    return None


def _needs_rendering(message: Message) -> bool:
    """Whether it was erased, or is part of another format's tool exchange, so that its neighbours matter."""
    header = message.header
    return bool(header.flags & Flag.ERASED or (header.format != _FORMAT and (header.calls or header.results)))


def _message(item: object) -> Message:
    """The SDK's own stores take any object, so one that cannot be read is kept as it is."""
    try:
        # The SDK also takes Chat Completions' blocks in its items, and converts them for the model.
        return formats.get(_FORMAT).parse(item, checked=False)
    except TurnlogError:
        if not isinstance(item, dict):
            raise
        return opaque(item, _FORMAT)


def _items(message: Message) -> list[Json]:
    return [item.body for item in formats.convert(message, _FORMAT)]
