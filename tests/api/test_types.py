"""A type checker passes the manual's examples and other right uses, and fails wrong ones."""

import os
import re
import subprocess
import sys
from pathlib import Path

import turnlog
from tests.test_docs import PAGES, ROOT, examples, name_of

START = """
from typing import assert_type
from anthropic.types import Message as AnthropicMessage, MessageParam
from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from turnlog import AsyncConversation, Call, Conversation, Hit, Message, Store, Turn

async def use(
    store: Store, chat: Conversation, awaited: AsyncConversation, turn: Turn, call: Call,
    reply: ChatCompletionMessage, params: list[ChatCompletionMessageParam],
    response: AnthropicMessage, param: MessageParam,
) -> None:
"""
RIGHT = [
    "chat.append(reply)",
    "chat.append(params)",
    "chat.append(param, format='anthropic')",
    "chat.append([reply, {'role': 'user', 'content': 'Hi'}, Message.user('Hi')])",
    "chat.append(chat.history()[0].body, format=chat.history()[0].format)",
    "chat.redact(chat.history()[0].id)",
    "call.complete(response)",
    "call.complete('Hi')",
    "assert_type(store.conversation('c').fork('d'), Conversation)",
    "assert_type(chat.turn('Hi').__enter__().call(model='m'), Call)",
    "assert_type(await awaited.search('word'), list[Hit])",
]
WRONG = [
    "chat.append(42)",
    "chat.append('Hi')",
    "chat.append([42])",
    "await awaited.append(42)",
    "chat.turn(42)",
    "chat.append(reply, format='antropic')",
    "store.conversation('c', format='antropic')",
    "store.conversation('c', owner=None)",
    "turn.call('antropic')",
    "chat.context().render('antropic')",
    "Message.of(reply, 'antropic')",
    "call.complete(42)",
    "call.feed('text')",
    "await chat.position()",
    "awaited.position()",
]


def test_mypy_fails_the_wrong_uses_and_nothing_else(tmp_path):
    for page in PAGES:
        module = re.sub(r"\W", "_", name_of(page))
        (tmp_path / f"{module}.py").write_text("\n".join(examples(page)))
    uses = START + "".join(f"    {line}\n" for line in RIGHT + WRONG)
    (tmp_path / "uses.py").write_text(uses)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file=", "--cache-dir", ROOT / ".mypy_cache/manual", "."],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(turnlog.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"^(.+?):(\d+): error", done.stdout, re.MULTILINE)
    failed = {(tmp_path / name).read_text().splitlines()[int(line) - 1].strip() for name, line in errors}
    assert failed == set(WRONG), done.stdout + done.stderr
