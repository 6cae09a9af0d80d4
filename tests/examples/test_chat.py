"""The example app in real Chromium, served by two worker processes that share one store."""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.browser import browser, page, screenshot  # noqa: F401
from tests.loopback import Provider, Say
from turnlog import Store

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "chat"
STORY = runpy.run_path(str(EXAMPLE / "scripted.py"))["STORY"]

expect.set_options(timeout=30_000)


class Server:
    def __init__(self, store, workers=1, **settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url, self._workers = f"http://127.0.0.1:{self.port}", workers
        self._settings = {"CHAT_STORE": str(store), "CHAT_MODEL": "", "CHAT_PACE": "0.04", **settings}

    def __enter__(self):
        command = [sys.executable, EXAMPLE / "app.py", f"--port={self.port}", f"--workers={self._workers}"]
        self.process = subprocess.Popen(command, env=os.environ | self._settings, start_new_session=True)
        while self.process.poll() is None:
            with suppress(httpx.TransportError):
                httpx.get(self.url, trust_env=False)
                return self
            time.sleep(0.05)
        raise AssertionError("the server did not start")

    def __exit__(self, *raised):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def shared(request, tmp_path_factory):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").schema()
    return tmp_path_factory.mktemp("example") / "chat.db"


@pytest.fixture(scope="module")
def workers(shared):
    """Each has a port of its own, so that a test chooses which one a tab talks to."""
    with Server(shared) as first, Server(shared) as second:
        yield first, second


@pytest.fixture
def tabs(page, workers):  # noqa: F811
    """One chat, open on each worker."""
    id, both = uuid.uuid4(), (page, page.context.new_page())
    for tab, worker in zip(both, workers, strict=True):
        tab.goto(f"{worker.url}/#{id}")
        expect(tab.get_by_text("How can we help?")).to_be_visible()
    return both


def click(tab, name):
    tab.get_by_role("button", name=name, exact=True).last.click()


def send(tab, text):
    tab.get_by_label("Message", exact=True).fill(text)
    click(tab, "Send")


def replies(tab):
    return tab.locator("p.assistant")


def test_a_reply_streams_to_both_workers_and_through_a_reload(tabs):
    first, second = tabs
    screenshot(first, "welcome")
    click(first, "Tell me a story")
    expect(second.locator("p.assistant.running")).to_contain_text("The shop opened")
    second.reload()
    expect(second.locator("p.assistant.running")).to_contain_text("Zoology")
    screenshot(second, "streaming")
    while (text := second.evaluate("document.querySelector('p.assistant.running')?.textContent")) is not None:
        assert STORY.startswith(text)
        second.wait_for_timeout(50)
    for tab in tabs:
        expect(tab.locator("article.complete p.assistant")).to_have_text([STORY])
        expect(tab.locator("nav a[aria-current=true]")).to_have_text("Tell me a story")


def test_stop_reaches_the_other_worker_and_keeps_the_text(tabs):
    first, second = tabs
    send(first, "A story, please")
    expect(replies(second)).to_contain_text("The shop opened")
    click(second, "Stop")
    expect(first.get_by_text("Stopped")).to_be_visible()
    kept = replies(first).text_content()
    assert STORY.startswith(kept) and kept != STORY
    first.reload()
    send(first, "Where is my order?")
    expect(replies(second)).to_have_text(
        [kept, "Let me look.", "Order 1042 is on its way, and due on Thursday."]
    )
    screenshot(second, "stopped")


def test_an_edit_keeps_the_first_version_and_markup_stays_text(tabs):
    first, second = tabs
    markup = "<img src=x onerror=alert(1)> 你好"
    send(first, markup)
    click(second, "Edit")
    second.get_by_label("Edited message").fill("Good morning")
    screenshot(second, "editing")
    click(second, "Save")
    expect(first.locator("p.user")).to_have_text(["Good morning"])
    expect(first.get_by_text("2 / 2")).to_be_visible()
    click(first, "Regenerate")
    expect(second.get_by_text("3 / 3")).to_be_visible()
    for version in ("2 / 3", "1 / 3"):
        click(second, "Previous")
        expect(second.get_by_text(version)).to_be_visible()
    expect(first.locator("p.user")).to_have_text([markup])
    assert first.locator("img").count() == 0


@pytest.mark.parametrize(
    ("choice", "answer"), [("Approve", "refunded in full"), ("Decline", "left it as it is")]
)
def test_one_worker_asks_for_approval_and_the_other_takes_it(tabs, choice, answer):
    first, second = tabs
    click(first, "I would like a refund")
    expect(second.get_by_text("Needs your approval")).to_be_visible()
    screenshot(second, "approval")
    click(second, choice)
    expect(first.locator("article.complete p.assistant").last).to_contain_text(answer)


def test_compaction_shows_as_a_divider_and_hides_nothing(tabs):
    first, second = tabs
    send(first, "Where is my order?")
    expect(first.locator("article.complete")).to_be_visible()
    click(first, "Compact")
    expect(second.locator(".divider.complete")).to_be_visible()
    send(second, "Thank you")
    expect(first.locator("article.complete")).to_have_count(3)
    expect(first.locator("p.user")).to_have_text(["Where is my order?", "Thank you"])
    screenshot(first, "compacted")
    first.emulate_media(color_scheme="dark")
    first.set_viewport_size({"width": 390, "height": 760})
    screenshot(first, "phone")
    assert first.evaluate("document.documentElement.scrollWidth") == 390


def test_a_long_chat_comes_in_pages(page, workers, shared):  # noqa: F811
    with Store(shared) as store:
        chat = store.conversation("long", owner="demo")
        chat.append([{"role": role, "content": f"{n}"} for n in range(30) for role in ("user", "assistant")])
    page.goto(f"{workers[0].url}/#long")
    expect(page.locator("article")).to_have_count(20)
    expect(replies(page).last).to_be_in_viewport()
    click(page, "Show earlier turns")
    expect(replies(page)).to_have_text([f"{n}" for n in range(30)])


def test_a_tab_outlives_its_worker(page, shared):  # noqa: F811
    server = Server(shared)
    with server:
        page.goto(server.url)
        click(page, "Tell me a story")
        expect(replies(page)).to_contain_text("The shop opened")
    expect(page.get_by_role("status")).to_contain_text("Not connected")
    with server:
        expect(page.get_by_text("Interrupted")).to_be_visible()
        assert STORY.startswith(replies(page).text_content())
        screenshot(page, "interrupted")
        send(page, "Where is my order?")
        expect(replies(page).last).to_contain_text("due on Thursday")


def test_the_one_command_serves_a_real_model_from_two_workers(page, tmp_path):  # noqa: F811
    with Provider(Say(calls=[("track_order", {"order": 7})]), Say("It comes on Thursday.")) as provider:
        real = {"CHAT_MODEL": "gpt-test", "OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "test"}
        with Server(tmp_path / "chat.db", workers=2, **real) as server:
            page.goto(f"{server.url}/#real")
            send(page, "Where is it?")
            expect(page.locator("article.complete p.assistant").last).to_have_text("It comes on Thursday.")
            server.process.terminate()  # with the page's event stream still open
            server.process.wait(30)
    with Store(tmp_path / "chat.db") as store:
        chat = store.conversation("real")
        assert [chat.replay(call.id) for call in chat.calls()] == provider.received


def test_a_retry_starts_no_second_turn_and_bad_requests_are_refused(workers):
    first, second = (httpx.Client(base_url=f"{worker.url}/chats/api", trust_env=False) for worker in workers)
    with first, second:
        asked = {"key": "k", "text": "Tell me a story"}
        turn_id = first.post("turns", json=asked).json()
        assert second.post("turns", json=asked).json() == turn_id
        refusals = [
            second.post("turns", json={**asked, "text": "Other"}),
            second.post("turns", json={**asked, "key": "new", "replace": turn_id}),
            second.post("turns", json={"key": "empty"}),
            second.post(
                "turns", json={"key": "page", "file": {"name": "a", "url": "data:text/html;base64,"}}
            ),
            second.post("turns", json={"text": 1}),
            second.get("updates?cursor=x"),
            second.get("updates?cursor=999"),
            second.post("stop", content=json.dumps(turn_id)),
        ]
        assert [response.status_code for response in refusals] == [409, 409, 400, 400, 400, 400, 404, 415]
        assert second.post("stop", json=turn_id).json() is True
        assert second.post(f"turns/{turn_id}/approvals", json={}).status_code == 409


@pytest.fixture
def tab(page, workers):  # noqa: F811
    page.goto(workers[0].url)
    expect(page.get_by_text("How can we help?")).to_be_visible()
    return page


def double_click(tab, name):
    """Slowly, so that the page has changed under the second click."""
    tab.get_by_role("button", name=name, exact=True).first.hover()
    for count in (1, 2):
        tab.mouse.down(click_count=count)
        tab.mouse.up(click_count=count)
        tab.wait_for_timeout(200)


def filled(target, turns):
    id = str(uuid.uuid4())
    with Store(target) as store:
        said = [{"role": role, "content": f"{n}"} for n in range(turns) for role in ("user", "assistant")]
        store.conversation(id, owner="demo").append(said)
    return id


def looks(tab, name):
    """Nothing sticks out, at either width and in either scheme."""
    for scheme, width in [("light", 1200), ("dark", 390), ("light", 390), ("dark", 1200)]:
        tab.emulate_media(color_scheme=scheme)
        tab.set_viewport_size({"width": width, "height": 800})
        screenshot(tab, f"{name}-{scheme}-{width}")
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.locator("#scroller").evaluate("box => box.scrollWidth == box.clientWidth")


def test_a_message_sent_during_a_reply_is_queued_and_then_answered(tabs):
    first, second = tabs
    send(first, "A story, please")
    expect(replies(second)).to_contain_text("The shop opened")
    send(second, "And where is my order?")
    expect(first.locator("p.queued")).to_have_text("And where is my order?")
    screenshot(first, "queued")
    expect(first.locator("article.complete p")).to_have_text(
        ["A story, please", STORY, "And where is my order?", "Let me look.", re.compile("due on Thursday")]
    )


def test_a_queued_picture_shows_and_outlives_a_stop(tab):
    picture = {"name": "cover.png", "mimeType": "image/png", "buffer": tab.screenshot()}
    tab.set_input_files("#picker", picture)
    expect(tab.locator("#detach")).to_be_visible()
    click(tab, "Tell me a story")
    expect(replies(tab)).to_contain_text("The shop opened")
    click(tab, "Send")
    expect(tab.locator(".queued img")).to_have_js_property("naturalWidth", 1200)
    click(tab, "Stop")
    expect(tab.locator(".user.complete img")).to_have_js_property("naturalWidth", 1200)
    screenshot(tab, "stopped-queue")
    click(tab, "Regenerate")
    expect(replies(tab).last).to_contain_text("I have your file")


def test_a_chat_past_its_budget_is_compacted_by_itself(tab):
    for count in (1, 2, 3):
        send(tab, "My order. " + "Some more words. " * 600)
        expect(tab.locator("article.complete")).to_have_count(count)
    expect(tab.locator(".divider.complete").first).to_be_attached()
    expect(replies(tab).last).to_contain_text("due on Thursday")


def test_attachments_come_back_whole_and_outlive_an_edit_and_a_like_is_kept(tabs, shared):
    first, second = tabs
    picture, pdf = first.screenshot(), b"%PDF-1.7" + bytes(9000)
    first.set_input_files("#picker", {"name": "a.html", "mimeType": "text/html", "buffer": b"<b>"})
    expect(first.get_by_role("alert")).to_contain_text("an image or a PDF")
    for name, kind, data in [("cover.png", "image/png", picture), ("فاتورة.pdf", "application/pdf", pdf)]:
        first.set_input_files("#picker", {"name": name, "mimeType": kind, "buffer": data})
        expect(first.locator("#detach")).to_have_text(name)
        send(first, "This one")
        expect(second.locator("article.complete").last).to_contain_text(name if data is pdf else "your file")
    click(second, "Edit")
    second.get_by_label("Edited message").fill("That one")
    click(second, "Save")
    expect(first.get_by_text("2 / 2")).to_be_visible()
    expect(first.locator("img")).to_have_js_property("naturalWidth", 1200)
    with first.expect_download() as download:
        first.get_by_role("link", name="فاتورة.pdf").click()
    assert Path(download.value.path()).read_bytes() == pdf

    click(first, "Good reply")
    expect(second.get_by_label("Good reply").last).to_have_attribute("aria-pressed", "true")
    with Store(shared) as store:
        turns = store.conversation(first.url.split("#")[1]).transcript().turns
    assert [turn.annotations for turn in turns] == [{}, {"liked": True}]
    looks(first, "files")


def test_text_keeps_its_direction_and_its_lines(tab):
    arabic = "هل لديكم كتاب The Hobbit؟\nشكرا"
    tab.get_by_label("Message", exact=True).fill(arabic)
    expect(tab.locator("#text")).to_have_css("direction", "rtl")
    tab.keyboard.press("Enter")
    expect(tab.locator("p.user")).to_have_js_property("innerText", arabic)
    for place in ("p.user", "nav a[aria-current=true]"):
        expect(tab.locator(place)).to_have_css("direction", "rtl")
    expect(replies(tab)).to_have_css("direction", "ltr")
    looks(tab, "arabic")
    click(tab, "Edit")
    expect(tab.get_by_label("Edited message")).to_have_value(arabic)
    expect(tab.get_by_label("Edited message")).to_have_css("direction", "rtl")


def test_a_double_click_is_one_action(page, workers, shared):  # noqa: F811
    page.goto(f"{workers[0].url}/#{filled(shared, 70)}")
    double_click(page, "Show earlier turns")
    expect(replies(page)).to_have_text([f"{n}" for n in range(30, 70)])
    posted = []
    page.on("request", lambda request: request.method == "POST" and posted.append(request.url.split("/")[-1]))
    page.locator("#text").fill("A story")
    double_click(page, "Send")
    expect(replies(page).last).to_be_in_viewport()  # though the page was scrolled up
    page.locator("#text").fill("A refund")
    double_click(page, "Stop")
    expect(page.get_by_text("Stopped")).to_be_visible()
    click(page, "Send")
    double_click(page, "Approve")
    expect(page.locator("article.complete").last).to_contain_text("refunded")
    double_click(page, "Compact")
    expect(page.locator(".divider.complete")).to_have_count(1)
    assert posted == ["turns", "stop", "turns", "approvals", "compact"]
    expect(page.get_by_role("alert")).to_be_empty()


def test_compact_with_nothing_to_do_says_so_and_leaves_no_divider(page, workers, shared):  # noqa: F811
    page.goto(f"{workers[0].url}/#{filled(shared, 1)}")
    with page.expect_response("**/compact"):
        click(page, "Compact")
    expect(page.locator(".divider.complete")).to_be_visible()
    click(page, "Compact")
    expect(page.get_by_role("alert")).to_have_text("There is nothing new to summarise.")
    page.reload()
    expect(page.locator(".divider")).to_have_count(1)


def test_more_tabs_than_the_browser_has_connections(tab):
    others = [tab.context.new_page() for _ in range(6)]
    for other in others:
        other.goto(tab.url)
        expect(other.get_by_text("How can we help?")).to_be_visible()
    send(others[-1], "Where is my order?")
    for each in (tab, *others):
        expect(replies(each).last).to_contain_text("due on Thursday")


@pytest.mark.parametrize("together", [False, True])
def test_each_of_two_approvals_is_kept_in_any_order(tab, together):
    send(tab, "Refund 7 and 8")
    expect(tab.get_by_text("Needs your approval")).to_have_count(2)
    if together:
        tab.locator(".tool button").evaluate_all("buttons => [3, 0].forEach((at) => buttons[at].click())")
    else:
        click(tab, "Decline")
        expect(tab.locator(".tool span")).to_have_text(["Needs your approval", "The user declined."])
        looks(tab, "approvals")
        click(tab, "Approve")
    expect(tab.locator("article.complete .tool span")).to_have_text(
        ["Order 7 is refunded in full.", "The user declined."]
    )


def test_a_refused_stream_recovers_and_a_message_that_is_sent_again_is_stored_once(tab):
    tab.route("**/updates*", lambda route: route.fulfill(status=503))
    tab.route("**/turns", lambda route: (route.fetch(), route.abort()))  # only the answer is lost
    tab.reload()
    expect(tab.get_by_role("status")).to_contain_text("Not connected")
    send(tab, "Hello")
    expect(tab.get_by_role("alert")).to_have_text("We could not reach the shop. Please try again.")
    screenshot(tab, "offline")
    tab.unroute_all()
    expect(tab.locator("article.complete")).to_be_visible()
    expect(tab.get_by_role("status")).to_be_empty()
    tab.reload()
    expect(tab.locator("#text")).to_have_value("Hello")
    click(tab, "Send")
    send(tab, "Where is my order?")
    expect(replies(tab).last).to_contain_text("due on Thursday")
    expect(tab.locator("p.user")).to_have_text(["Hello", "Where is my order?"])


def test_every_chat_can_be_reached_and_keeps_its_draft(page, workers, shared):  # noqa: F811
    with Store(shared) as store:
        for n in range(59):
            store.conversation(f"chat-{n}", owner="demo").update(title=f"Chat {n}")
    page.goto(f"{workers[0].url}/#chat-58")
    page.locator("#text").fill("Half a thought")
    click(page, "Show more chats")
    page.get_by_role("link", name="Chat 0", exact=True).click()
    expect(page.locator("#text")).to_have_value("")
    page.set_viewport_size({"width": 390, "height": 760})
    click(page, "Chats")
    screenshot(page, "chats")
    page.get_by_role("link", name="Chat 58", exact=True).click()
    expect(page.locator("#text")).to_have_value("Half a thought")


def test_a_reader_who_has_scrolled_up_stays_there(page, workers, shared):  # noqa: F811
    page.goto(f"{workers[0].url}/#{filled(shared, 15)}")
    send(page, "A story")
    expect(replies(page).last).to_contain_text("The shop opened")
    replies(page).nth(3).scroll_into_view_if_needed()
    before = replies(page).nth(3).bounding_box()["y"]
    expect(page.locator("article.complete").last).to_contain_text("sleeps on that")
    assert replies(page).nth(3).bounding_box()["y"] == pytest.approx(before, abs=3)


def test_a_keyboard_keeps_its_place_and_large_text_fits_a_phone(tab):
    def press(name):
        tab.get_by_role("button", name=name, exact=True).press("Enter")

    press("I would like a refund")
    expect(tab.locator("#text")).to_be_focused()
    press("Approve")
    expect(tab.locator("#text")).to_be_focused()
    press("Edit")
    expect(tab.get_by_label("Edited message")).to_be_focused()
    press("Cancel")
    expect(tab.get_by_role("button", name="Edit")).to_be_focused()
    press("Edit")
    tab.get_by_label("Edited message").fill("Hello")
    tab.keyboard.press("Enter")
    expect(tab.get_by_text("2 / 2")).to_be_visible()
    press("Previous")
    expect(tab.get_by_text("1 / 2")).to_be_visible()
    expect(tab.get_by_role("button", name="Previous")).to_be_focused()
    tab.set_viewport_size({"width": 320, "height": 700})
    tab.evaluate("document.documentElement.style.fontSize = '200%'")
    screenshot(tab, "large-text")
    for name in ("Next", "Regenerate", "Send", "Compact"):
        box = tab.get_by_role("button", name=name).bounding_box()
        assert 0 <= box["x"] <= 320 - box["width"]
