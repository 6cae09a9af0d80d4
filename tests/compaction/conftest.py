import pytest

from tests.compaction.samples import chatter


@pytest.fixture
def chat(store):
    """A conversation of eight messages, whose requests hold its context and nothing else."""
    chat = store.conversation("c", profile="openai")
    chat.append(chatter(8))
    return chat
