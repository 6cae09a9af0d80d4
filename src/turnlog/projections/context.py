"""The context: what the model gets."""

from turnlog import formats, values
from turnlog.formats.base import CallScope, Rendering, Repair
from turnlog.formats.profiles import Profile, ProfileName, checked_profile
from turnlog.log.format_table import FormatName
from turnlog.log.messages import Message, fresh_bodies, shared_bodies
from turnlog.projections.memo import Memo
from turnlog.projections.state import State
from turnlog.projections.usage import ContextUsage
from turnlog.values import Json


class Context:
    """The model's view of a conversation at one position. It never changes."""

    def __init__(
        self, state: State, format: str, memo: Memo | None = None, profile: Profile | None = None
    ) -> None:
        self._profile = profile
        self._memo = memo or Memo()
        self._state = state
        self._format = format

    @property
    def position(self) -> int:
        return self._state.position

    @property
    def messages(self) -> list[Message]:
        """The messages as they are stored, before any repair."""
        return self._state.messages

    @property
    def usage(self) -> ContextUsage:
        return self._state.usage()

    def render(
        self, format: FormatName | None = None, *, profile: Profile | ProfileName | None = None
    ) -> Json:
        """A request's history fields, valid for that provider, and the caller's own to change."""
        target = formats.get(format or self._format)
        # A context that is read once and evicted need not keep its bodies, and so need not copy them.
        is_first = not self._memo.has_rendered
        rendering = self._rendering(format, profile)
        request: Json = values.copy(target.request(rendering, {}))
        items = rendering.items
        bodies = fresh_bodies(items) if is_first else values.copy(shared_bodies(items))
        request[target.history_field] = request.get(target.history_field, []) + bodies
        return request

    def rendered(self, format: FormatName | None = None) -> list[Message]:
        """The history of `render` as messages. Nothing is copied: one that needs no change is as stored."""
        return list(self._rendering(format, None).items)

    def repairs(
        self, format: FormatName | None = None, *, profile: Profile | ProfileName | None = None
    ) -> list[Repair]:
        """Every way in which `render` differs from the stored messages."""
        return list(self._rendering(format, profile).repairs)

    def _rendering(self, format: str | None, profile: object) -> Rendering:
        call = CallScope(profile=checked_profile(profile) or self._profile)
        return self._memo.render(self._state, formats.get(format or self._format).name, call)

    def __repr__(self) -> str:
        return f"Context(position={self.position}, messages={self._state.length}, tokens={self.usage.total})"
