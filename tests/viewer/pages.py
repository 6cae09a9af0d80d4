"""What the tests of the viewer and of the inspector share."""

import json
from contextlib import suppress
from itertools import chain, repeat

import pytest

from tests.scripted import asks, assistant, chunk
from turnlog import LayeredCompactor, Message, Store
from turnlog.viewer import render

HOSTILE = (
    "</script><script>window.broken = 1</script><!--<script> </title></style>"
    "<img src=x onerror='window.broken=1'> {{ 7 * 7 }} &amp; \u2028 \\u003c"
)


@pytest.fixture
def show(page, tmp_path):
    """Opens a conversation's page. It may ask for no file but itself, and may log no error."""
    path, noise = tmp_path / "page.html", []
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or noise.append(request.url))
    page.on("console", lambda message: noise.append(message.text))

    def show(chat, fragment=""):
        path.write_text(render(chat), encoding="utf-8")
        page.goto("about:blank")
        page.goto(path.as_uri() + fragment)
        return page

    yield show
    assert not noise


@pytest.fixture
def story():
    """Sixteen turns with every kind of compaction, a failure of each kind, an edit and an exclusion."""
    summaries = chain(["First summary.", ""], repeat("Later summary."))
    compactor = LayeredCompactor(700, max_tool_result_chars=200, summarize=lambda request: next(summaries))
    with Store(":memory:", compaction=compactor) as store:
        chat, turn = store.conversation("story"), None
        for n in range(16):
            with chat.turn(f"Question {n}", replace=turn.id if n == 9 else None) as turn:
                if n == 3:
                    with suppress(TimeoutError), turn.call(model="m") as call:
                        call.feed(chunk("Half a"))
                        raise TimeoutError("the provider hung up")
                with turn.call(model="m", system="Be brief.") as call:
                    call.complete(asks(f"c{n}", order=n))
                with turn.tool(f"c{n}") as tool:
                    tool.complete(f"Result {n}. " + "data " * 120)
                with turn.call(model="m", system="Be brief.") as call:
                    call.complete(assistant(f"Answer {n}"))
            if n == 12:
                chat.exclude(chat.history()[-1].id)
        yield chat


def go_to(tab, number):
    tab.keyboard.press("g")
    tab.keyboard.type(f"{number}\n")


def chosen(tab):
    return drawn(tab).inner_text("#call h3")


def sent_texts(tab):
    return tab.evaluate(
        """[...document.querySelectorAll("#sent .body")].map((body) =>
            [...body.querySelectorAll(".text, pre")].map((text) => text.textContent).join(""))"""
    )


def texts_of(messages):
    return ["".join(part.text for part in Message.of(message).parts) for message in messages]


def tallied(tab):
    return {fate: int(n) for n, fate in map(str.split, tab.locator("#tally .chip").all_text_contents())}


def raw_request(tab):
    if tab.get_attribute("#raw", "aria-pressed") == "false":
        tab.keyboard.press("r")
    return json.loads(tab.text_content("#json"))


def failures(tab):
    """Each one's name and cause."""
    tab.keyboard.press("3")
    return tab.locator("#failures .entry").evaluate_all(
        "(all) => all.map((one) => [one.querySelector('h3').textContent, one.lastChild.textContent])"
    )


def drawn(tab):
    """The tab after its next frame. Until then, rows that have just come into sight have no inner text."""
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return tab
