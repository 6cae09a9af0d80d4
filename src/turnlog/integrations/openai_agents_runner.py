"""Following the Agents SDK's runs from start to end.

A session is told neither how a run ends nor what its model is handed. So turnlog stands in front of the
SDK's default runner, and passes on untouched every run that has nothing to do with a conversation.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from agents import InputGuardrailTripwireTriggered, MaxTurnsExceeded, RunConfig, RunResultStreaming, RunState
from agents.lifecycle import RunHooksBase
from agents.memory import await_session_mutation
from agents.run import (
    AgentRunner,
    CallModelData,
    ModelInputData,
    get_default_agent_runner,
    set_default_agent_runner,
)

from turnlog.integrations.openai_agents_items import without_repeats
from turnlog.integrations.openai_agents_model import WatchedProvider, listener, watch
from turnlog.integrations.openai_agents_run import Run

_HELD_BY_SERVER = ("conversation_id", "previous_response_id", "auto_previous_response_id")


def current_run() -> Run | None:
    run = listener.get()
    return run if isinstance(run, Run) and not run.has_ended else None


def follow_runs(session_class: type[Any]) -> None:
    runner = get_default_agent_runner()
    if not isinstance(runner, _Runner):
        set_default_agent_runner(_Runner(runner, session_class))


class _Runner(AgentRunner):
    """`run_sync` is inherited, and calls `run`."""

    def __init__(self, runner: AgentRunner, session_class: type[Any]) -> None:
        self._runner, self._session_class = runner, session_class

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        run = self._follow(input, options)
        if run is None:
            return await self._runner.run(starting_agent, input, **options)
        provider, token = _configure(run, options), listener.set(run)
        try:
            result = await self._runner.run(starting_agent, input, **options)
        except BaseException as error:
            await await_session_mutation(_end(run, provider, error))
            raise
        finally:
            listener.reset(token)
        await _end(run, provider, None, result)
        return result

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> RunResultStreaming:
        run = self._follow(input, options)
        if run is None:
            return self._runner.run_streamed(starting_agent, input, **options)
        provider, token = _configure(run, options), listener.set(run)
        try:
            result = self._runner.run_streamed(starting_agent, input, **options)
        finally:
            listener.reset(token)
        loop = result.run_loop_task
        assert loop

        async def settled() -> None:
            try:
                await loop
            except BaseException as error:
                await await_session_mutation(_end(run, provider, _stream_error(result, error)))
                raise
            await await_session_mutation(_end(run, provider, _stream_error(result, None), result))

        # The stream of events ends only after this task, so its reader finds the turn settled.
        result.run_loop_task = asyncio.create_task(settled())
        result.run_loop_task.add_done_callback(lambda _: loop.cancel())
        return result

    def _follow(self, input: Any, options: dict[str, Any]) -> Run | None:
        session, outer, is_resumed = options.get("session"), current_run(), isinstance(input, RunState)
        if getattr(options.get("hooks"), "turnlog_run", None):
            return None  # another runner stands between two of these
        if isinstance(session, self._session_class):
            if type(session).run_compaction is self._session_class.run_compaction:
                options["session"] = _WithoutCompaction(session)
            return Run(session.chat, session, is_resumed=is_resumed)
        if outer is None:
            return None
        running = [call_id for call_id in outer.tools if call_id not in outer.results]
        call_id = getattr(options.get("context"), "tool_call_id", running[0] if len(running) == 1 else None)
        if call_id not in outer.tools:  # such as a guardrail's agent
            return Run(outer.chat, None, is_resumed=is_resumed)
        if session is None and not any(map(options.get, _HELD_BY_SERVER)):
            options["session"] = session = _SubAgentSession()
        else:
            session = None
        run = Run(outer.chat, session, is_resumed=is_resumed, within=outer.tools[call_id])
        if session:
            session.run = run
        return run


class _WithoutCompaction:
    """The turn compacts. For a session that can, the runner would hash every item before every call."""

    run_compaction = None

    def __init__(self, session: object) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)


class _SubAgentSession:
    """Stores the items of an agent that has no session. The agent still gets no history."""

    run: Run
    session_id = ""  # the runner would make any other its prompt cache key
    session_settings = None

    def __init__(self) -> None:
        self._items: list[Any] = []

    async def get_items(self, limit: int | None = None) -> list[Any]:
        return self._items[-limit:] if limit else list(self._items)

    async def add_items(self, items: list[Any]) -> None:
        await self.run.save(items)
        self._items += items

    async def pop_item(self) -> Any:
        return self._items.pop() if self._items else None

    async def clear_session(self) -> None:
        self._items.clear()


class _Hooks(RunHooksBase[Any, Any]):
    """The user's hooks, and the start and end of each tool."""

    def __init__(self, run: Run, hooks: RunHooksBase[Any, Any]) -> None:
        self.turnlog_run, self._hooks = run, hooks
        for name in vars(RunHooksBase).keys() - vars(_Hooks).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(hooks, name))

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self.turnlog_run.start_tool(getattr(context, "tool_call_id", None))
        await self._hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        self.turnlog_run.results[getattr(context, "tool_call_id", "")] = result
        await self._hooks.on_tool_end(context, agent, tool, result)


class _Filter:
    """Comes before each call, which is when the agent and its model are known."""

    def __init__(self, run: Run, config: RunConfig) -> None:
        self._run, self._config = run, config
        own = config.call_model_input_filter
        self.own: Any = own.own if isinstance(own, _Filter) else own  # a sub-agent inherits the config

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        run, config, agent, instructions = self._run, self._config, data.agent, data.model_data.instructions
        watch(config.model or agent.model)

        async def again(items: list[Any]) -> list[Any]:
            filtered = await self._filtered(replace(data, model_data=ModelInputData(items, instructions)))
            return without_repeats(filtered.input)

        run.given, run.filter = list(data.model_data.input), again
        guardrails = (
            agent.input_guardrails,
            agent.output_guardrails,
            config.input_guardrails,
            config.output_guardrails,
        )
        run.holds_text_back = any(guardrails)
        return await self._filtered(data)

    async def _filtered(self, data: CallModelData[Any]) -> ModelInputData:
        result: ModelInputData | Awaitable[ModelInputData] = self.own(data) if self.own else data.model_data
        return await result if isawaitable(result) else result


def _configure(run: Run, options: dict[str, Any]) -> WatchedProvider | None:
    """Put the run into its options. Gives the provider, if the runner would have made and closed it."""
    given, hooks = options.get("run_config"), options.get("hooks") or RunHooksBase()
    config = given if isinstance(given, RunConfig) else RunConfig(**(given or {}))
    provider = config.model_provider
    watched = provider if isinstance(provider, WatchedProvider) else WatchedProvider(provider)
    options["run_config"] = replace(
        config, model_provider=watched, call_model_input_filter=_Filter(run, config)
    )
    if isinstance(hooks, RunHooksBase):  # the runner refuses anything else
        options["hooks"] = _Hooks(run, hooks)
    return None if isinstance(given, RunConfig) or "model_provider" in (given or {}) else watched


async def _end(
    run: Run, provider: WatchedProvider | None, error: BaseException | None, result: Any = None
) -> None:
    try:
        await run.end(error, paused=not error and bool(result.interruptions or result.checkpoint_reason))
    finally:
        run.has_ended = True
        if provider:
            await provider.aclose()


def _stream_error(result: RunResultStreaming, error: BaseException | None) -> BaseException | None:
    """A streamed run's loop may end quietly, or be cancelled, where its reader gets an exception."""
    if isinstance(error, Exception):
        return error
    for checked in result.input_guardrail_results:
        if checked.output.tripwire_triggered:
            return InputGuardrailTripwireTriggered(checked)
    if error or result.final_output is not None or result.interruptions or result.checkpoint_reason:
        return error
    if result.max_turns is not None and result.current_turn > result.max_turns:
        return MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
    has_replied = result.new_items and result.new_items[-1].type == "message_output_item"
    return None if has_replied else asyncio.CancelledError()
