"""What can be seen of Windows from here: turnlog itself needs none of the names that it lacks."""

import gc
import os
import subprocess
import sys

from tests.scripted import exchange
from turnlog import Store

PROGRAM = """
import importlib, os, pkgutil, signal, sys
# These choose their system calls by the platform, which is still this one.
import asyncio, filelock, multiprocessing, shutil, subprocess, tempfile

for name in "fcntl grp pwd resource termios".split():
    sys.modules[name] = None
for name in '''fchmod fchown fdatasync fork getuid geteuid killpg mkfifo pread pwrite register_at_fork
        sched_getaffinity sched_yield setsid O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK'''.split():
    delattr(os, name)
for name in "alarm SIGALRM SIGHUP SIGKILL SIGPIPE".split():
    delattr(signal, name)

import turnlog
from concurrent.futures import ThreadPoolExecutor
from turnlog.cli import main

for module in pkgutil.walk_packages(turnlog.__path__, "turnlog."):
    if not module.name.startswith(("turnlog.__main__", "turnlog.integrations.")):
        importlib.import_module(module.name)

def talk(id):
    with turnlog.Store("s.db") as store:  # each has its own lock file object, so they contend
        for _ in range(30):
            with store.conversation(id).turn("hello") as turn, turn.call(model="m") as call:
                call.complete("hi")

with ThreadPoolExecutor() as pool:
    list(pool.map(talk, "abc"))
for command in ("search s.db hello", "erase s.db a -y", "vacuum s.db -y", "export s.db b -o b.jsonl",
                "import t.db b.jsonl", "verify s.db"):
    assert main(command.split()) == 0, command
"""


def test_the_library_and_the_commands_run_without_posix_names(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ok: 2 conversations" in done.stdout


def test_a_store_that_is_never_closed_leaks_no_descriptor(tmp_path):
    def descriptors_after(stores):
        for _ in range(stores):
            exchange(Store(tmp_path / "s.db").conversation("c"), "q", "a")
        gc.collect()
        return len(os.listdir("/dev/fd"))

    assert descriptors_after(1) >= descriptors_after(20)
