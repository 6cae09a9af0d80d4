import json
import shutil
import subprocess
from pathlib import Path

import anyio
import pytest

from tests.integrations.conftest import achat, astore  # noqa: F401
from tests.shared_data import missing

HERE = Path(__file__).parent


class Page:
    """Drives page.js. `server` is given each request's body, and yields the response's."""

    def __init__(self, process):
        self._process, self.server, self.state = process, None, None
        self.wire = ""  # all that the server has sent since the page opened

    async def open(self, client, server, **options):
        self.server, self.wire = server, ""
        return await self._act(open=client, args=options)

    async def call(self, method, *args):
        return await self._act(method=method, args=args)

    async def until(self, *words):
        """Wait for the server to send any of these."""
        with anyio.fail_after(30):
            while not any(word in self.wire for word in words):
                await anyio.sleep(0.005)

    async def _act(self, **action):
        self._tell(**action)
        while "fetch" in (heard := json.loads(await anyio.to_thread.run_sync(self._process.stdout.readline))):
            with anyio.fail_after(60):
                async for data in self.server(heard["fetch"]):
                    self.wire += data
                    self._tell(data=data)
            self._tell(end=True)
        assert "failure" not in heard, heard["failure"]
        self.state = heard["state"]
        return self.state

    def _tell(self, **line):
        print(json.dumps(line), file=self._process.stdin, flush=True)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def _node():
    if not (shutil.which("node") and (HERE / "node_modules").exists()):
        missing("Node, or what `npm install --no-package-lock` puts in tests/front_ends,")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", HERE / "page.js"], **pipes) as process:
        yield process


@pytest.fixture
def page(_node):
    return Page(_node)
