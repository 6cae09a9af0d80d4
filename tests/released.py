"""The code of the release that wrote format 1, run in a process of its own."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.shared_data import missing

COMMIT = "d7a4c25"
_EVALUATOR = """
import json, sys
from turnlog import Store, TurnlogError
target = sys.argv[1]
for line in sys.stdin:
    try:
        answer = eval(json.loads(line))
    except TurnlogError as error:
        answer = error.code
    print(json.dumps(answer, default=repr), flush=True)
"""


def unpack(folder):
    """Put the release's source in a folder, and give the path to import it from."""
    try:
        archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=Path(__file__).parents[1])
    except (OSError, subprocess.CalledProcessError):
        missing(f"the git history with {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder / "src"


@contextmanager
def running(source, target):
    """Gives a function that evaluates an expression in the release. An error comes back as its code."""
    command, environment = (
        [sys.executable, "-c", _EVALUATOR, target],
        os.environ | {"PYTHONPATH": str(source)},
    )
    with subprocess.Popen(command, env=environment, stdin=-1, stdout=-1, text=True) as process:

        def evaluate(expression):
            print(json.dumps(expression), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield evaluate
