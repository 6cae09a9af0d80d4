"""Every error that turnlog raises. Each has a stable code, and those that callers handle have a class.

TurnlogError
├── InvalidInput
│   ├── InvalidOptions (also a ValueError)
│   ├── InvalidMessage
│   ├── InvalidFile
│   └── LimitExceeded
├── NotFound
├── WrongOwner
├── Redacted
├── Conflict
│   ├── Busy
│   ├── DuplicateTurn
│   ├── Enqueued
│   ├── KeyConflict
│   ├── PositionConflict
│   └── ConversationExists
├── WorkStopped
│   ├── WorkCancelled
│   └── LeaseLost
├── ProviderError
│   ├── ContextOverflow
│   └── StreamIncomplete
├── CompactionFailed
├── StoreError
│   ├── StorageFailed
│   ├── StoreDamaged
│   ├── WrongEncryptionKey
│   └── FormatTooNew
└── MissingDependency (also an ImportError)
"""

from typing import Any, Literal

Code = Literal[
    "BUSY",
    "CANCELLED",
    "COMPACTION_EMPTY_SUMMARY",
    "COMPACTION_GENERATION_FAILED",
    "COMPACTION_INVALID_MESSAGES",
    "COMPACTION_REENTERED",
    "COMPACTION_STALE",
    "CONTEXT_OVERFLOW",
    "CONVERSATION_EXISTS",
    "DUPLICATE_TURN",
    "ENQUEUED",
    "FORMAT_TOO_NEW",
    "INTERRUPTED",
    "INVALID_FILE",
    "INVALID_MESSAGE",
    "INVALID_OPTIONS",
    "INVALID_TRANSITION",
    "KEY_CONFLICT",
    "LEASE_LOST",
    "LIMIT_EXCEEDED",
    "MISSING_DEPENDENCY",
    "NOT_A_STORE",
    "NOT_FOUND",
    "POSITION_CONFLICT",
    "PROVIDER_ERROR",
    "READ_ONLY",
    "REDACTED",
    "STORAGE_FAILED",
    "STORE_CLOSED",
    "STORE_DAMAGED",
    "STREAM_INCOMPLETE",
    "UNKNOWN_FORMAT",
    "UNKNOWN_TOOL_CALL",
    "WRONG_ENCRYPTION_KEY",
    "WRONG_OWNER",
]

_CLASSES: dict[Code, type["TurnlogError"]] = {}


class _ChosenByCode(type):
    """Makes `TurnlogError(code, message)` an instance of the code's class, so the two never disagree."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        error = super().__call__(*args, **kwargs)
        if cls is not TurnlogError or error.code not in _CLASSES:
            return error
        chosen = Exception.__new__(_CLASSES[error.code])
        TurnlogError.__init__(chosen, error.code, error.message)
        return chosen


class TurnlogError(Exception, metaclass=_ChosenByCode):
    """The base of every error. `code` is stable, and `message` names the value, the rule and the fix.

    `str(error)` shows both, so use `message` where the code is stored or shown beside it.
    """

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code: Code = code
        self.message = message

    def __init_subclass__(cls, codes: tuple[Code, ...] = ()) -> None:
        super().__init_subclass__()
        _CLASSES.update(dict.fromkeys(codes, cls))

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments, so unpickling goes around `__init__`.
        return Exception.__new__, (type(self), *self.args), {**vars(self), "args": self.args}


class InvalidInput(TurnlogError, codes=("UNKNOWN_FORMAT", "UNKNOWN_TOOL_CALL")):
    """What the caller gave is refused, and nothing is stored."""


class InvalidOptions(InvalidInput, ValueError, codes=("INVALID_OPTIONS",)):
    """An argument or option is outside what it may be."""

    def __init__(self, message: str) -> None:
        super().__init__("INVALID_OPTIONS", message)


class InvalidMessage(InvalidInput, codes=("INVALID_MESSAGE",)):
    """A message, response or chunk is malformed."""


class InvalidFile(InvalidInput, codes=("INVALID_FILE",)):
    """A file to import, or an export to restore, cannot be read."""


class LimitExceeded(InvalidInput, codes=("LIMIT_EXCEEDED",)):
    """Input is past a limit of size or nesting."""


class NotFound(TurnlogError, codes=("NOT_FOUND",)):
    """There is no such store, conversation, id or position."""


class WrongOwner(TurnlogError, codes=("WRONG_OWNER",)):
    """The conversation belongs to someone else."""


class Redacted(TurnlogError, codes=("REDACTED",)):
    """What was asked for has been erased."""


class Conflict(TurnlogError):
    """The write does not fit what another writer has done."""


class Busy(Conflict, codes=("BUSY",)):
    """A turn is running, or a lock was held too long. Try again."""


class DuplicateTurn(Conflict, codes=("DUPLICATE_TURN",)):
    """The key has already started a turn, whose id and status are given here."""

    def __init__(self, key: str, turn_id: str, status: str) -> None:
        super().__init__(
            "DUPLICATE_TURN",
            f"key {key!r} already started turn {turn_id}, which is {status}; "
            "read that turn from the transcript, or use a new key",
        )
        self.turn_id = turn_id
        self.status = status


class Enqueued(Conflict, codes=("ENQUEUED",)):
    """No turn began, because the message is stored in the queue of one that was running."""


class KeyConflict(Conflict, codes=("KEY_CONFLICT",)):
    """The key was used for other content."""


class PositionConflict(Conflict, codes=("POSITION_CONFLICT",)):
    """The conversation is not at the `expected` position."""


class ConversationExists(Conflict, codes=("CONVERSATION_EXISTS",)):
    """A fork, rebuild or import would overwrite another conversation."""


class WorkStopped(TurnlogError):
    """The work was settled from outside its block, and can write no more."""


class WorkCancelled(WorkStopped, codes=("CANCELLED",)):
    """The work was stopped by `chat.cancel`."""


class LeaseLost(WorkStopped, codes=("LEASE_LOST",)):
    """This worker was silent for too long, and another has settled its turn."""


class ProviderError(TurnlogError, codes=("PROVIDER_ERROR",)):
    """The model's response or stream is a failure."""


class ContextOverflow(ProviderError, codes=("CONTEXT_OVERFLOW",)):
    """The provider found the request too long. The next call compacts."""


class StreamIncomplete(ProviderError, codes=("STREAM_INCOMPLETE",)):
    """A stream ended before its last chunk. Its text is kept."""


class CompactionFailed(
    TurnlogError,
    codes=(
        "COMPACTION_EMPTY_SUMMARY",
        "COMPACTION_GENERATION_FAILED",
        "COMPACTION_INVALID_MESSAGES",
        "COMPACTION_REENTERED",
        "COMPACTION_STALE",
    ),
):
    """A compaction failed, and the context is as it was."""


class StoreError(TurnlogError, codes=("NOT_A_STORE", "READ_ONLY", "STORE_CLOSED")):
    """The store cannot be used."""


class StorageFailed(StoreError, codes=("STORAGE_FAILED",)):
    """The disk or the database failed. A write may be retried with the same `key`."""


class StoreDamaged(StoreError, codes=("STORE_DAMAGED",)):
    """An event is missing or changed."""


class WrongEncryptionKey(StoreError, codes=("WRONG_ENCRYPTION_KEY",)):
    """The store is encrypted, and its key was not given."""


class FormatTooNew(StoreError, codes=("FORMAT_TOO_NEW",)):
    """A later release of turnlog wrote this."""


class MissingDependency(TurnlogError, ImportError, codes=("MISSING_DEPENDENCY",)):
    """An extra is not installed."""


def message_of(error: BaseException) -> str:
    """Any exception's text, without the code that turnlog's own show."""
    return error.message if isinstance(error, TurnlogError) else str(error)


def shown(value: object) -> str:
    """A caller's value, short enough for an error's text."""
    try:
        return f"{value!r:.80}"
    except (ValueError, RecursionError):  # a number too long to print, or nesting too deep
        return f"a huge {type(value).__name__}"
