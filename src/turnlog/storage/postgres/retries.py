"""When a statement that has failed is sent again, and when it is given up."""

import re
import time

import psycopg
from psycopg import errors

# A Citus worker is waited for only this long after it went away, and not anew by each operation. Otherwise
# its conversations would hold every thread, and those on the other workers would lose their leases.
WORKER_PATIENCE = 5.0
MOST_SENDS = 3  # that get no reply: the statement itself may be what takes the server down

_RACES = (errors.SerializationFailure, errors.DeadlockDetected)
# A live coordinator passes these on from a worker.
_WORKER_AWAY = (errors.ConnectionFailure, errors.AdminShutdown, errors.CrashShutdown, errors.CannotConnectNow)
# Citus has one code for them all, so only its words tell of a worker that never got the statement.
_NOT_CONNECTED = re.compile(
    "Is the server running|the database system is|could not establish any connections"
)


class Outage:
    """The latest run of failures to reach a worker, which a store's operations share."""

    def __init__(self) -> None:
        self._began = self._last_seen = float("-inf")

    def lasted(self) -> float:
        """Note a failure, and give the seconds since the first of its run."""
        now = time.monotonic()
        if now - self._last_seen > WORKER_PATIENCE:
            self._began = now
        self._last_seen = now
        return now - self._began


class Tries:
    """The failed tries of one statement."""

    def __init__(self, outage: Outage, began: float, patience: float) -> None:
        self._outage, self._began, self._patience = outage, began, patience
        self._reason = "no connection could be had"
        self._unanswered = 0
        self._worker_away = 0.0

    def failed(self, error: psycopg.Error, *, sent: bool, hung_up: bool) -> bool:
        """Note a failure, and give whether another try may go better."""
        self._reason = reason(error)
        if not hung_up and not isinstance(error, _WORKER_AWAY):
            return isinstance(error, _RACES)
        if not hung_up:
            self._worker_away = self._outage.lasted()
        # A session that was ended in good order has not crashed.
        self._unanswered += (
            sent and may_have_run(error, hung_up) and not isinstance(error, errors.AdminShutdown)
        )
        return True

    def pause(self) -> str | None:
        """Wait before the next try, or else say why there is none."""
        waited = time.monotonic() - self._began
        if self._unanswered >= MOST_SENDS:
            return (
                f"hung up on one statement {MOST_SENDS} times ({self._reason}), so it is not sent again; "
                "look for a crash in the server's log"
            )
        if self._worker_away >= WORKER_PATIENCE:
            return f"cannot reach one of its workers ({self._reason}); check that worker"
        if waited >= self._patience:
            return f"gave no answer for {waited:.0f} s ({self._reason}); check the server"
        time.sleep(min(waited / 10, 0.1))
        return None


def may_have_run(error: psycopg.Error, hung_up: bool) -> bool:
    """Whether it is the reply that may be lost, on its way from the server or from one of its workers."""
    return hung_up or (isinstance(error, _WORKER_AWAY) and not _NOT_CONNECTED.search(str(error)))


def reason(error: psycopg.Error) -> str:
    """The error on one line, without the details, which may quote stored text."""
    return " ".join((error.diag.message_primary or str(error)).split())
