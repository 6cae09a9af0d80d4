import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from tests.scripted import asks, assistant, exchange, result, user
from turnlog import Store
from turnlog.cli import cli

TURNLOG = [sys.executable, "-m", "turnlog"]
NAMES = cli.list_commands(click.Context(cli))
OF_ONE = [
    "transcript",
    "context",
    "events",
    "calls",
    "replay",
    "explain",
    "diff",
    "stats",
    "verify",
    "export",
]
READERS = [["list"], ["search", "hello"], *([name, "c"] for name in OF_ONE)]
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e[bold red]x[/] [/nope] :smile:"


@pytest.fixture
def path(tmp_path):
    with Store(tmp_path / "chat.db") as store:
        for question in ("hello", "again"):
            exchange(store.conversation("c"), question, "hi")
    return tmp_path / "chat.db"


@pytest.mark.parametrize("name", NAMES)
def test_every_command_and_option_is_documented(name):
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    [section] = re.findall(rf"^### `{name}`\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL)
    [selection] = re.findall(r"^- `SELECTION`(.*?)^- ", page, re.MULTILINE | re.DOTALL)
    section = section.replace("SELECTION", selection)
    options = [p.opts[-1] for p in cli.get_command(click.Context(cli), name).params if p.opts[-1][0] == "-"]
    assert [option for option in options if option not in section] == []


def test_help_names_every_command(turnlog):
    assert re.findall(r"^  ([a-z]+)  ", turnlog("--help").text, re.MULTILINE) == NAMES
    assert turnlog().status == 2


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
def test_reading_changes_and_creates_nothing(turnlog, path, command):
    def files():
        return {file.name: file.read_bytes() for file in path.parent.iterdir()}

    before = files()
    assert turnlog(command[0], path, *command[1:]).text
    assert turnlog(command[0], path.parent / "missing.db", *command[1:]).code == "NOT_FOUND"
    assert files() == before


@pytest.mark.parametrize(
    "command", [["reindex"], ["erase", "c"], ["redact", "c", "1-a"], ["copy", "new.db", "c"]]
)
def test_changing_creates_no_store(turnlog, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert turnlog(command[0], "missing.db", *command[1:]).code == "NOT_FOUND"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", [*OF_ONE, "erase"])
def test_an_unknown_conversation(turnlog, path, name):
    ran = turnlog(name, path, "nobody")
    assert (ran.code, ran.out) == ("NOT_FOUND", "")


def test_errors_are_one_coded_line(turnlog, path):
    text = path.with_name("notes.txt")
    text.write_text("not a database\n" * 100)
    assert turnlog("list", text).code == turnlog("list", path.parent).code == "NOT_A_STORE"
    assert turnlog("context", path, "c", "--format", "xml").code == "UNKNOWN_FORMAT"
    assert turnlog("context", path, "c", "--at", 999).code == "NOT_FOUND"
    for wrong in (["nope"], ["list"], ["list", path, "--nope"], ["context", path, "c", "--at", "x"]):
        assert turnlog(*wrong).code == "INVALID_OPTIONS"


@pytest.mark.parametrize(
    "url", ["mysql://ann:hunter2@db/x", "mysql://db/x?password=hunter2", "x://a:hun/ter2@b"]
)
def test_no_password_is_shown(turnlog, path, url):
    for command in (["list", url], ["list", path, url], [url]):
        ran = turnlog(*command)
        assert ran.code and "ter2" not in ran.err


@pytest.mark.parametrize("password", ["hun ter2", "h@n ter2", "h\\n ter2", "hun ter2" * 20], ids=ascii)
@pytest.mark.parametrize("url", ["postgresql://ann:{}@127.0.0.1/x", "postgresql://127.0.0.1/x?password={}"])
def test_nor_one_with_a_space_that_is_typed_in_the_wrong_place(turnlog, path, url, password):
    places = [], ["list", path], ["transcript", path], ["import", path], ["rebuild", path, "--policy"]
    for command in places:
        ran = turnlog(*command, url.format(password))
        assert ran.code and "***" in ran.err and "ter2" not in ran.err


def on_a_terminal(*args, keys=b""):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": "200", "NO_COLOR": "", "TERM": "xterm"}
    with subprocess.Popen([*TURNLOG, *args], stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        os.write(ours, keys)
        shown = b""
        try:
            while chunk := os.read(ours, 65536):
                shown += chunk
        except OSError:  # how Linux ends a terminal's output
            pass
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def test_stored_text_cannot_drive_a_terminal(tmp_path):
    path = tmp_path / "chat.db"
    with Store(path) as store:
        chat = store.conversation(HOSTILE, owner=HOSTILE)
        chat.update(title=HOSTILE)
        chat.append([user(HOSTILE), asks(HOSTILE, name=HOSTILE), result(HOSTILE, HOSTILE), assistant("x")])
        exchange(chat, "first", HOSTILE)
        with pytest.raises(ValueError), chat.turn(HOSTILE) as turn, turn.call():
            raise ValueError(HOSTILE)
    commands = [["list"], ["search", "smile"], ["transcript", HOSTILE, "--markdown"], ["calls", HOSTILE * 2]]
    for name, *args in [*commands, *([name, HOSTILE] for name in OF_ONE if name != "stats")]:
        shown = on_a_terminal(name, path, *args)
        assert "bold red" in shown, name
        own = r"\x1b\[(\d*m|\?25[lh]|2K|1A)|\r(?=\x1b)"  # colours, and a progress bar
        assert not re.search("[\x1b\x07\x9b\u202e]", re.sub(own, "", shown)), name


def test_a_terminal_is_asked_before_an_erasure(turnlog, path):
    assert "CANCELLED" in on_a_terminal("erase", path, "c", keys=b"n\n")
    assert len(turnlog("list", path, "--json").json) == 1
    assert "Erased 1" in on_a_terminal("erase", path, "c", keys=b"y\n")


@pytest.mark.parametrize("name", ["export", "transcript", "context", "events"])
def test_a_closed_pipe_is_quiet(path, name):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*TURNLOG, name, path, "c"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_full_disk_is_an_error(path):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*TURNLOG, "export", path, "--everything"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1 and re.fullmatch("turnlog: STORAGE_FAILED: .*\n", done.stderr)


def test_an_ascii_terminal_and_a_light_start(path):
    environment = {**os.environ, "PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*TURNLOG, "transcript", path, "c"], env=environment, capture_output=True)
    assert done.returncode == 0 and b"hello" in done.stdout
    assert not re.search(rb"\| +(pydantic|sqlite_utils|jinja2|psycopg|anyio|rich\.console)\n", done.stderr)
