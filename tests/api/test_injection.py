"""A store can be given a back end and a clock."""

from datetime import UTC, datetime, timedelta

import pytest

from turnlog import AsyncStore, InvalidOptions, Message, Store, StoreError

NEW_YEAR = datetime(2020, 1, 1, tzinfo=UTC)


def test_a_store_writes_to_the_back_end_that_it_is_given(backend):
    with Store(backend) as store:
        store.conversation("c").append(Message.user("Hello"))
        assert backend.head("c").position == 1


@pytest.mark.anyio
async def test_a_store_closes_its_back_end_even_if_it_never_used_it(backend):
    await AsyncStore(backend).close()
    with pytest.raises(StoreError):
        backend.head("c")


def test_the_clock_gives_events_their_times_and_ages(target):
    now = NEW_YEAR
    with Store(target, clock=lambda: now.timestamp()) as store:
        store.conversation("c").append(Message.user("Hello"))
        assert store.conversation("c").events()[0].time == NEW_YEAR
        assert store.erase(older_than=timedelta(days=1)) == []
        now += timedelta(days=2)
        assert store.erase(older_than=timedelta(days=1)) == ["c"]


@pytest.mark.parametrize("clock", [0, 7, datetime.now, lambda: float("nan"), lambda: 1e300])
def test_a_clock_that_gives_no_seconds_is_refused(clock):
    with pytest.raises(InvalidOptions, match="clock"), Store(":memory:", clock=clock) as store:
        store.conversation("c").append(Message.user("Hello"))
