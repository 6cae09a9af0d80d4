"""What a compactor is given and what it returns."""

from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from turnlog import values
from turnlog.compaction.cancellation import Cancelled
from turnlog.errors import InvalidOptions, TurnlogError, shown
from turnlog.log.events import Failure, Trigger, Usage
from turnlog.log.messages import Message
from turnlog.projections.usage import ContextUsage
from turnlog.values import Json

T = TypeVar("T")
Estimator = Callable[[Sequence[Message]], int]


class Compacted(Struct):
    """A compactor's result: the whole new conversation, and what the attempt's record should say."""

    messages: Sequence[Any]  # `Message`s, or openai-chat dicts
    summary: str | None = None  # for the person; no model sees it
    strategy: str | None = None
    model_calls: int = 0
    tokens_before: int = 0
    tokens_after: int = 0
    usage: Usage | None = None
    options: dict[str, Any] | None = None
    fits: bool = True
    error: Failure | None = None  # the failure that a fallback made up for
    # What is left out for want of a summary, and owed to the next one. It replaces `state.dropped` if the
    # compactor read that, and otherwise adds to it.
    dropped: Sequence[Message] = ()
    window: int | None = None  # the model's context window, where a refusal has shown it; the log keeps it


class Quote(Struct, frozen=True):
    """Text of a prompt that is taken word for word from a message, so a receipt can point at it."""

    message: Message
    text: str


class SummaryRequest(Struct, frozen=True):
    """What a summariser is asked."""

    system: str
    segments: tuple[str | Quote, ...]

    @property
    def prompt(self) -> str:
        return "".join([part if isinstance(part, str) else part.text for part in self.segments])


class Summary(Struct, frozen=True):
    """What a summariser answers, where it has more to say than text."""

    text: str
    usage: Usage | None = None
    stop_reason: str | None = None
    model: str | None = None  # the one that served
    response_id: str | None = None
    raw_usage: Json | None = None

    def __post_init__(self) -> None:
        match self:
            case Summary(str(), None | Usage(int(), int(), int(), int(), int()), None | str()):
                return
        raise TurnlogError(
            "COMPACTION_GENERATION_FAILED",
            f"a Summary takes text, a Usage of whole numbers and a stop reason as text, not {self!r:.200}",
        )


# The pieces of a stream are joined. A `Summary` among them brings the usage and the stop reason.
Answer = str | Summary | Iterable[str | Summary] | AsyncIterable[str | Summary]
Summarize = Callable[[SummaryRequest], Answer | Awaitable[Answer]]


class CompactionState(Protocol):
    """The `state` that a policy and a compactor get."""

    @property
    def messages(self) -> list[Message]:
        """The repaired context, less what the store holds back."""

    @property
    def dropped(self) -> list[Message]:
        """What earlier attempts left out for want of a summary, oldest first. Empty for a policy."""

    @property
    def has_backlog(self) -> bool:
        """Whether `dropped` is long and has not been read yet. Reading it costs in step with its length."""


class CompactionContext:
    """The `ctx` that a policy and a compactor get. This one has no store; a store overrides the hooks."""

    model: str | None = None  # of the next request, or else of the last
    learnt_window: int | None = None  # that model's context window, as an earlier attempt recorded it
    refusal: str | None = None  # what the provider said, if it has just refused the context as too long

    def __init__(
        self, id: str, trigger: Trigger, usage: ContextUsage, estimate: Estimator, *, forced: bool = False
    ) -> None:
        self.id = id
        self.trigger = trigger
        self.usage = usage
        self.estimate = estimate  # the whole next request's size, were `state.messages` replaced by these
        self.forced = forced  # a manual run, or the provider refused the context as too long
        self.cancelled = Cancelled()

    @property
    def request(self) -> Mapping[str, object]:
        """The fields of the next request, such as `tools`, or else those of the last."""
        return {}

    def offers(self, tool: str) -> bool:
        """Whether that request offers the model a tool of this name."""
        return b'"name":%b' % values.encode(tool) in values.freeze(self.request.get("tools"))[0]

    def emit(self, *, progress: float | None = None, summary: str | None = None) -> None:
        """Update the attempt's live part."""

    def model_call(self, request: SummaryRequest, send: Callable[[], Summary]) -> Summary:
        """Make one summariser call. A store commits its receipt first, and its usage after."""
        return send()

    @property
    def can_ask(self) -> bool:
        """Whether the turn sends through a client, which a compactor may then use too."""
        return False

    @property
    def whole_context(self) -> Sequence[Message]:
        """All that a continuation shows the model, held messages included."""
        return ()

    def ask_for_summary(self, prompt: str, *, continuing: bool) -> Summary:
        """Send the prompt through the turn's client: after the whole context, or else on its own."""
        raise InvalidOptions("there is no client to ask, as there is no turn")

    def resolve(self, awaitable: Awaitable[T]) -> T:
        """Wait, from a synchronous compactor, for something asynchronous. Cancellation ends the wait."""
        from turnlog.compaction.async_bridge import on_a_new_loop

        return on_a_new_loop(awaitable, self.cancelled)


Compact = Callable[[CompactionState, CompactionContext], Compacted | Awaitable[Compacted]]
Policy = Callable[[CompactionState, CompactionContext], bool]


class Compaction:
    """How to compact, whether to, and when to ask."""

    def __init__(
        self,
        compact: Compact,
        *,
        should_compact: Policy | None = None,
        triggers: Collection[Trigger] = ("before_turn", "before_call"),
        enabled: bool = True,
        estimator: Estimator | None = None,
    ) -> None:
        from turnlog.compaction.options import CompactionOptions

        compactor = getattr(compact, "__self__", None)
        if estimator is None:
            # A compactor's bound `.compact` brings its estimator, or the two would disagree on what fits.
            estimator = getattr(compactor, "estimator", None)
        options = CompactionOptions.check(
            compact=compact,
            should_compact=should_compact,
            triggers=triggers,
            enabled=enabled,
            estimator=estimator,
        )
        self.compact = compact
        self.should_compact = should_compact
        # A manual run skips the policy. It asks only this, so that one with nothing to do leaves no event.
        self.has_work: Policy | None = getattr(compactor, "has_work", None)
        self.triggers = options.triggers
        self.enabled = enabled
        self.estimator = estimator


class Compactor(Protocol):
    """A compactor that brings its own policy, as the built-in ones do."""

    @property
    def estimator(self) -> Estimator | None: ...

    def compact(self, state: CompactionState, ctx: CompactionContext) -> Compacted: ...

    def should_compact(self, state: CompactionState, ctx: CompactionContext) -> bool: ...


def configure(config: Compaction | Compactor | None) -> Compaction | None:
    """What `set_compaction` was given, as a configuration that is on, or `None`."""
    if config is None:
        return None
    if isinstance(config, Compaction):
        return config if config.enabled else None
    if isinstance(config, type) or not (hasattr(config, "compact") and hasattr(config, "should_compact")):
        raise InvalidOptions(
            f"compaction is {shown(config)}, and must be a Compaction, a compactor or None; "
            "pass AutoCompactor() or Compaction(function)"
        )
    return Compaction(config.compact, should_compact=config.should_compact)
