"""Plain layouts, ids, bad files and the command."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.importers.logs import (
    NODES,
    ROLLOUT,
    SESSION,
    everything,
    imported,
    reply,
    said,
    texts,
    tree,
    write,
)
from turnlog import Store, TurnlogError
from turnlog.cli import main
from turnlog.importers import import_files

HI = [{"role": "user", "content": "Hi é"}, {"role": "assistant", "content": "Hello"}]
BYE = [{"role": "user", "content": "Bye"}]


def ids(report):
    return [found.id for found in report.conversations]


@pytest.mark.parametrize(
    ("name", "records", "expected"),
    [
        ("a.json", [{"messages": HI}], ["a"]),
        ("a.json", [HI], ["a"]),
        ("a.jsonl", HI, ["a"]),
        ("a.jsonl", [{"messages": HI}], ["a-1"]),
        ("a.jsonl", [HI, HI], ["a-1", "a-2"]),
        ("a.json", [[{"messages": HI}, {"request": {"messages": HI}}]], ["a-1", "a-2"]),
        ("a.json", [[HI, HI]], ["a-1", "a-2"]),
        ("a.jsonl", [{"id": "mine", "messages": HI}, {"id": 7, "messages": HI}], ["mine", "7"]),
    ],
)
def test_plain_layouts(store, tmp_path, name, records, expected):
    path = write(tmp_path / name, records)
    assert ids(import_files(store, path)) == expected
    assert [store.conversation(id).context().render() for id in expected] == [{"messages": HI}] * len(
        expected
    )
    assert [found.events for found in import_files(store, path).conversations] == [0] * len(expected)


def test_files_with_one_name_never_merge(store, tmp_path):
    paths = [write(tmp_path / f"{n}/chat.json", [messages]) for n, messages in enumerate([HI, HI, BYE])]
    assert ids(import_files(store, [*paths, paths[0]])) == ["chat", "chat~2", "chat~3"]
    assert ids(import_files(store, paths[::-1])) == ["chat~3", "chat", "chat~2"]
    assert texts(store.conversation("chat~3").history()) == ["Bye"]


def test_an_id_in_use_is_left_alone(store, tmp_path):
    store.conversation("c").append(HI)
    path = write(tmp_path / "a.jsonl", [{"id": "c", "messages": HI}, {"id": "c", "messages": BYE}])
    assert ids(import_files(store, path)) == ["c~2", "c~3"]
    assert store.conversation("c").position() == 2


def test_each_owner_gets_a_conversation_of_their_own(store, tmp_path):
    path = write(tmp_path / "a.json", [HI])
    assert [imported(store, path, owner=owner).info().owner for owner in "xyx"] == list("xyx")
    assert len(store.conversations()) == 2


def test_the_format_can_be_named(store, tmp_path):
    chat = imported(store, write(tmp_path / "a.json", [HI]), format="anthropic")
    assert {message.format for message in chat.history()} == {"anthropic"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("records", [HI, SESSION, ROLLOUT, [[tree(*NODES)]]])
def test_files_as_windows_saves_them(store, tmp_path, records, encoding):
    clean = everything(imported(store, write(tmp_path / "a.jsonl", records)))
    text = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    (tmp_path / "a.jsonl").write_bytes(text.encode(encoding))
    with Store(":memory:") as other:
        assert everything(imported(other, tmp_path / "a.jsonl")) == clean


def test_values_longer_than_one_read(store, tmp_path):
    long = [{"role": "user", "content": f"{n}" + 'é\\"😀' * 120_000} for n in range(4)]
    (tmp_path / "a.json").write_text(json.dumps(long, ensure_ascii=False, indent=1), "utf-8")
    assert imported(store, tmp_path / "a.json").context().render() == {"messages": long}
    lines = [SESSION[0] | {"message": long[0]}, SESSION[1]]
    assert texts(imported(store, write(tmp_path / "b.jsonl", lines)).history()) == [
        long[0]["content"],
        "Reading.",
    ]


GOOD = json.dumps({"messages": HI}).encode() + b"\n"


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (GOOD + GOOD[:30] + b"\n" + GOOD, "INVALID_FILE", "line 2: this is not valid JSON"),
        (GOOD + GOOD[:-2] + b"\n" + GOOD, "INVALID_FILE", "line 2: this is not valid JSON"),
        (GOOD + GOOD[:30], "INVALID_FILE", "line 2: this is not valid JSON"),
        (GOOD + b'\n{"messages": [{"role": "robot"}]}', "INVALID_MESSAGE", "line 3: message 0"),
        (b'[\n{"role": "user", "content": ""},\n{"role": "robot"}]', "INVALID_MESSAGE", "line 3: message 1"),
        (GOOD + b'{"messages": 5}', "INVALID_MESSAGE", "line 2: `messages`"),
        (GOOD + b"42", "INVALID_FILE", "line 2: a conversation must be"),
        (GOOD + b'{"messages": [{"role": "user", "content": "\xe9"}]}', "INVALID_FILE", "line 2: the text"),
        (GOOD + b'{"messages": [{"role": "user", "content": "", "x": NaN}]}', "INVALID_MESSAGE", "nan"),
        (GOOD + b"[" * 200_000, "LIMIT_EXCEEDED", "line 2: the JSON is nested"),
        (b'{"settings": true}', "INVALID_FILE", "layout is not known"),
        (json.dumps(SESSION).encode(), "INVALID_FILE", "one record a line"),
        (json.dumps(ROLLOUT[0], indent=1).encode(), "INVALID_FILE", "one record a line"),
        (b"", "INVALID_FILE", "empty"),
        (b"PK\3\4 cut off", "INVALID_FILE", "the zip is damaged"),
        (None, "NOT_FOUND", "no such file"),
    ],
    ids=range(16),
)
def test_a_bad_file_is_named_and_leaves_no_store(tmp_path, capsys, data, code, words):
    bad, others = tmp_path / "bad.jsonl", [] if data == b"" else [str(write(tmp_path / "good.json", [HI]))]
    if data is not None:
        bad.write_bytes(data)
    assert main(["import", str(tmp_path / "new.db"), *others, str(bad)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert code in line and str(bad) in line and words in line
    assert not (tmp_path / "new.db").exists()


def run_capped(*args, megabytes=400, **options):
    """The command, in a process that may hold only so much memory."""
    code = (
        f"import resource, sys; resource.setrlimit(resource.RLIMIT_AS, ({megabytes} << 20,) * 2); "
        "sys.modules['numpy'] = None; "  # sqlite-utils imports it if it can, and it reserves 100 MB
        "from turnlog.cli import main; sys.exit(main())"
    )
    return subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_a_zip_bomb_is_refused_under_a_cap_on_memory(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("conversations.json", "w") as member,
    ):
        for _ in range(500):
            member.write(b" " * 2**20)
    done = run_capped("import", tmp_path / "new.db", tmp_path / "bomb.zip")
    assert (done.returncode, b"LIMIT_EXCEEDED" in done.stderr) == (1, True)
    assert not (tmp_path / "new.db").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_a_line_past_the_limit_is_passed_over_under_a_cap_on_memory(tmp_path):
    path = write(tmp_path / "log.jsonl", SESSION[:1])
    with path.open("r+b") as file:
        file.seek(500 << 20)
        file.write(b"\n" + json.dumps(SESSION[1]).encode())
    done = run_capped("import", tmp_path / "new.db", path, "--json")
    report = json.loads(done.stdout)
    assert [(problem["line"], problem["code"]) for problem in report["problems"]] == [(2, "LIMIT_EXCEEDED")]
    assert (done.returncode, report["conversations"][0]["messages"]) == (1, 2)


def test_a_folder_says_what_it_skipped(target, tmp_path, capsys):
    write(tmp_path / "in/deep/s.jsonl", SESSION)
    write(tmp_path / "in/settings.json", [{"theme": "dark"}])
    write(tmp_path / "in/notes.txt", [])
    write(tmp_path / "in/\x1b[2J.json", [HI])
    assert main(["import", target, str(tmp_path / "in")]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "_[2J  messages, 2 new messages",
        "s  claude-code, 12 new messages, 1 compaction, 1 branch point",
        "Imported 2 conversations from 2 files: 14 new messages, 1 compaction, 1 branch point.",
        "Skipped: files of other kinds (1), files with no conversations (1), `progress` records (1).",
    ]


def test_an_export_comes_back_through_a_pipe(store, tmp_path):
    chat = imported(store, write(tmp_path / "s.jsonl", SESSION))
    command = [
        sys.executable,
        "-c",
        "from turnlog.cli import main; exit(main())",
        "import",
        tmp_path / "b.db",
        "-",
    ]
    done = subprocess.run(
        command, input=b"".join(store.export(everything=True)), capture_output=True, check=True
    )
    assert done.stdout.startswith(b"s  turnlog, %d new events" % chat.position())
    with Store(tmp_path / "b.db") as copy:
        assert copy.conversation("s").info().head == chat.info().head
        assert [found.events for found in import_files(copy, tmp_path / "s.jsonl").conversations] == [0]


def test_an_export_takes_no_owner(store, tmp_path):
    (tmp_path / "all.jsonl").write_bytes(b"".join(store.export(everything=True)))
    with pytest.raises(TurnlogError, match="names its own owners"):
        import_files(store, tmp_path / "all.jsonl", owner="u")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="it needs a terminal")
def test_a_terminal_shows_progress(tmp_path):
    command = [sys.executable, "-c", "from turnlog.cli import main; main()", "import", tmp_path / "a.db"]
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as seen, open(terminal, "wb") as stderr:
        paths, env = [write(tmp_path / "s.jsonl", SESSION)], os.environ | {"TERM": "xterm"}
        subprocess.run([*command, *paths], stdout=subprocess.DEVNULL, stderr=stderr, env=env, check=True)
        assert b"Importing" in seen.read(65536)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_an_exports_line_past_the_limit_is_refused_under_a_cap_on_memory(store, tmp_path):
    store.conversation("c").append(HI)
    with (tmp_path / "all.jsonl").open("wb") as file:
        file.writelines(store.export(everything=True))
        file.seek(900 << 20)
        file.write(b"\n")
    done = run_capped("import", tmp_path / "new.db", tmp_path / "all.jsonl")
    assert b"LIMIT_EXCEEDED" in done.stderr and b"line 6 " in done.stderr
    with Store(tmp_path / "new.db") as copy:
        assert copy.conversation("c").position() == 2


@pytest.mark.parametrize("stamp", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_a_time_that_stands_for_none_is_not_kept(store, tmp_path, stamp):
    chat = imported(store, write(tmp_path / "s.jsonl", [SESSION[0], SESSION[1] | {"timestamp": stamp}]))
    assert chat.info().updated == chat.info().created


@pytest.mark.parametrize(
    "log",
    [
        lambda text: [said("user", "Hi"), said("assistant", text)],
        lambda text: [r | {"sessionId": None} for r in (SESSION[0], reply("a", "u1", "m", text))],
    ],
    ids=["codex", "claude-code"],
)
def test_logs_that_share_only_a_file_name_never_merge(store, tmp_path, log):
    for text in ("Hello", "Hey"):
        write(tmp_path / f"in/{text}/log.jsonl", log(text))
    found = ids(import_files(store, tmp_path / "in"))
    assert [store.conversation(id).history()[-1].text for id in found] == ["Hello", "Hey"]


def test_a_stray_file_that_looks_like_a_request_does_not_stop_its_folder(store, tmp_path):
    write(tmp_path / "in/conversations.json", [[tree(*NODES)]])
    stray = write(tmp_path / "in/stray.jsonl", [{"messages": HI}, {"input": {"version": 1}}])
    report = import_files(store, tmp_path / "in")
    assert [info.id for info in store.conversations()] == ["g"]
    assert [(problem.file, problem.line) for problem in report.problems] == [(str(stray), 2)]
