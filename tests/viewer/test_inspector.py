import base64
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser import screenshot
from tests.scripted import asks, assistant, chunk, exchange, summarising, user
from tests.store.test_rebuilding import wander
from tests.viewer.pages import HOSTILE, chosen, drawn, go_to, raw_request
from turnlog import Store
from turnlog.cli import main
from turnlog.inspector import Inspector
from turnlog.viewer import window

GIF = "R0lGODlhAQABAIAAAP///wAAACH5BAEAAAAALAAAAAABAAEAAAICRAEAOw=="
on_sqlite = pytest.mark.parametrize("new_target", ["sqlite"], indirect=True)


@pytest.fixture
def inspector(store, target):
    with Store(target, readonly=True) as reader, Inspector(reader) as inspector:
        threading.Thread(target=inspector.serve_forever, args=[0.05], daemon=True).start()
        yield inspector
        inspector.shutdown()


@pytest.fixture
def url(inspector):
    return inspector.url


def get(url, method="GET", **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def bill(chat, model):
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
    with chat.turn("A kettle, please") as turn, turn.call(model=model) as call:
        call.complete({"choices": [{"message": assistant("Here")}], "usage": usage})


def names(page):
    return page.locator(".item h2").all_text_contents()


def test_the_command_prints_its_address_and_reads_an_encrypted_store(target):
    key = os.urandom(32).hex()
    with Store(target, encryption_key=key) as store:
        exchange(store.conversation("c"), "A kettle, please", "Here")
    command = [sys.executable, "-m", "turnlog", "serve", target]
    environment = os.environ | {"TURNLOG_ENCRYPTION_KEY": key}
    # A process that was started in the background ignores SIGINT, and so would its child.
    options = {"env": environment, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            url = server.stdout.readline().strip()
            assert urlsplit(url).hostname == "127.0.0.1"
            for page in ("", "search?q=kettle", "chat?id=c"):
                assert "A kettle, please" in get(url + page)[1]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@on_sqlite
def test_a_port_that_is_taken_is_one_line(store, target, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", target, "--port", str(taken.getsockname()[1])]) == 1
    assert "cannot be used" in capsys.readouterr().err


@on_sqlite
def test_nothing_is_shown_without_the_token_or_under_another_name(chat, url):
    exchange(chat, "A kettle, please", "Here")
    root, port = url.rsplit("/", 2)[0], urlsplit(url).port
    for page in ("", "chat?id=c", "data?id=c", "search?q=kettle", "hits?id=c&q=kettle&limit=1"):
        assert "kettle, please" in get(url + page)[1]
        wrong = [get(f"{root}/{page}"), get(f"{url[:-2]}/{page}"), get(url + page, Host=f"other.test:{port}")]
        assert [(status, "kettle" in body) for status, body, _ in wrong] == [(403, False)] * 3
    assert get(url, "POST")[0] == 501


@on_sqlite
def test_a_wrong_address_gets_its_reason(chat, url):
    exchange(chat, "one", "first")
    for page in ("nothing", "chat?id=gone", "chat?id=c&call=2", "request?id=c&at=99", "file?id=c&part=x"):
        assert get(url + page)[0] == 404, page
    for page in ("chat", "chat?id=c&at=x", "?since=soon", "?labels=a", "usage?by=x", "failures?after=x"):
        status, body, _ = get(url + page)
        assert (status, "INVALID_OPTIONS" in body) == (400, True), page


def test_the_list_pages_and_filters_and_usage_adds_up(store, url, page):
    for n in range(30):
        chat = store.conversation(f"c-{n}", owner="ada" if n % 10 else "bob")
        chat.update(title=f"Chat {n}", labels={"tenant": "acme, inc" if n < 15 else "globex"})
    bill(store.conversation("c-0"), "gpt-4o")
    bill(store.conversation("c-1"), "unheard-of")
    page.goto(url)
    seen = names(page)
    page.click("text=Older")
    assert sorted(seen + names(page)) == sorted(f"Chat {n}" for n in range(30))

    page.click("text=Usage")
    assert drawn(page).locator(".figures dd").all_inner_texts() == ["≥ $2.50", "2", "2M 0 cached", "0"]
    assert page.locator("svg rect:not([height='0.0%'])").count() == 3
    screenshot(page, "inspector-usage")
    page.fill("[name=owner]", "bob")
    page.fill("[name=labels]", "tenant=acme, inc, !hold")
    page.click("button")
    assert drawn(page).inner_text(".figures dd >> nth=0") == "$2.50"
    page.click("text=Conversations")
    assert names(page) == ["Chat 0", "Chat 10"]


def test_a_failure_and_a_search_lead_to_their_place(chat, url, page):
    with chat.turn("Refund it") as turn:
        with turn.call() as call:
            call.complete(asks("a", name="refund", order=7))
        with suppress(KeyError), turn.tool("a"):
            raise KeyError("no such order")
    exchange(chat, "And the kettle?", "It is on its way.")
    page.goto(url + "failures")
    page.click(".item a")
    expect(page.locator(".found")).to_contain_text("KeyError 'no such order'")
    assert chosen(page) == "Call 1"

    page.click(".back")
    page.fill("[name=q]", "kettle")
    page.keyboard.press("Enter")
    page.click(".item:has(.said) a")
    expect(page.locator(".found .text")).to_have_text("And the kettle?")


def test_a_turn_is_followed_as_it_runs_and_a_redaction_reaches_the_page(chat, inspector, page):
    chat.append([user("My pin is 98765"), asks("a"), {"role": "tool", "tool_call_id": "a", "content": "ok"}])
    page.goto(inspector.url + "chat?id=c")
    page.click("#transcript summary")
    with chat.turn("A story") as turn, turn.call(model="m") as call:
        call.feed(chunk("Once upon"))
        expect(page.locator("#transcript .text").last).to_have_text("Once upon")
        expect(page.locator("#live")).to_be_visible()
        call.feed(chunk(" a time", "stop"))
    expect(page.locator("#live")).to_be_hidden()
    assert drawn(page).locator("#transcript .text").last.inner_text() == "Once upon a time"
    assert chosen(page) == "Call 1" and page.locator("#transcript details[open]").count() == 1

    chat.redact(chat.history()[0].id)
    expect(page.locator("main")).not_to_contain_text("98765")
    page.route("**/data?*", lambda route: route.abort())
    expect(page.locator("#notice")).to_contain_text("does not answer")
    page.unroute("**/data?*")
    expect(page.locator("#notice")).to_be_empty()


@on_sqlite
def test_images_annotations_and_sub_agents(chat, url, page):
    drawing = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'/>").decode()
    addresses = [f"data:image/gif;base64,{GIF}", f"data:image/svg+xml;base64,{drawing}", "file:///a.png"]
    with chat.turn([user([{"type": "image_url", "image_url": {"url": a}} for a in addresses])]) as turn:
        with turn.call() as call:
            call.complete(asks("a"))
        with turn.tool("a") as tool:
            exchange(tool.conversation(), "Look closely", "A dot")
            tool.complete("A dot")
    chat.annotate(turn.id, rating="good")
    page.goto(url + "chat?id=c")

    expect(page.locator("#transcript img")).to_have_js_property("naturalWidth", 1)
    headers = get(page.locator("#transcript .file a").last.evaluate("(link) => link.href"))[2]
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"].startswith("attachment")
    assert drawn(page).inner_text(".annotation") == "rating good"
    page.click("text=Open the sub-agent")
    expect(page.locator("#transcript .text")).to_have_text(["Look closely", "A dot"])
    page.click("header p a")
    expect(page.locator("h1")).to_have_text("c")


@on_sqlite
def test_stored_text_stays_text_on_every_page(store, url, page):
    chat = store.conversation(HOSTILE, owner=HOSTILE)
    chat.update(title=HOSTILE, labels={"<b>": HOSTILE})
    bill(chat, HOSTILE)
    with suppress(ValueError), chat.turn(f"kettle {HOSTILE}"):
        raise ValueError(HOSTILE)
    for address in ("usage", "failures", "search?q=kettle", "?since=<img src=x>", ""):
        page.goto(url + address)
        assert "<img src=x" in drawn(page).inner_text("main")
        assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 0]
    page.click(".item h2 a")
    assert page.text_content("h1") == HOSTILE


def unpacked(data, number):
    """The positions of a packed list of messages."""
    if not number:
        return []
    earlier, shared, ranges = data["lists"][number]
    added = [data["messages"][n]["position"] for span in ranges for n in range(*span)]
    return unpacked(data, earlier)[:shared] + added


@on_sqlite
@pytest.mark.parametrize("seed", range(4))
def test_pages_hold_every_turn_and_call_and_agree_with_explain(store, url, monkeypatch, seed):
    monkeypatch.setattr(window, "WHOLE", 20)
    monkeypatch.setattr(window, "PAGE", 3)
    chat = wander(store, seed)
    chat.set_compaction(summarising())
    for n in range(12):
        turn, _ = exchange(chat, f"Question {n}", "Answer")
        if n % 3 == 1:
            exchange(chat, None, "Again", replace=turn.id)
        if n == 6:
            chat.compact()

    def read(place):
        return json.loads(get(f"{url}data?id={chat.id}&{place}")[1])

    pages = [read("")]
    while earlier := pages[0]["page"].get("earlier"):
        pages.insert(0, read(f"before={earlier}"))
    assert [turn["id"] for data in pages for turn in data["turns"]] == [t.id for t in chat.transcript().turns]
    calls = [(data, call) for data in pages for call in data["calls"] if call["purpose"] != "implied"]
    assert {call["id"] for _, call in calls} == {call.id for call in chat.calls()}
    for data, call in calls:
        marks = {p: fate for fate, number in call.get("fates", ()) for p in unpacked(data, number)}
        explained = [m for m in chat.explain(call["id"]).messages if m.position >= data["page"]["first"]]
        assert marks == {message.position: message.fate for message in explained}
        whole = json.loads(get(f"{url}request?id={chat.id}&at={call['position']}")[1])["messages"]
        on_page = [m["position"] for m in whole if m["position"] >= data["page"]["first"]]
        assert call.get("quoted") or unpacked(data, call.get("sent")) == on_page
        assert call.get("cut", False) == (len(on_page) < len(whole))
    for position in range(1, chat.position(), 7):
        found = read(f"at={position}")["page"]
        assert found["first"] <= position <= found["last"]


@on_sqlite
def test_a_long_chat_opens_on_its_last_page_and_the_rest_is_in_reach(chat, url, page):
    exchange(chat, "The first kettle", "Noted")
    chat.append([say(f"Aside {n}") for n in range(1000) for say in (user, assistant)])
    _, call = exchange(chat, "The last", "Done")
    page.goto(url + "chat?id=c")

    assert page.locator("#transcript .turn").count() == window.PAGE
    expect(page.locator("#sent .row")).to_have_count(2003)
    assert raw_request(page) == chat.replay(call.id)
    page.click("text=Earlier turns")
    expect(page.locator("#transcript .text").last).to_have_text("Aside 970")
    page.click("text=Later turns")
    expect(page.locator("#transcript .text").first).to_have_text("Aside 971")
    go_to(page, 1)
    expect(page.locator("#call h3")).to_have_text("Call 1")
    page.fill("#search", "aside 500")
    page.click("#found button >> nth=0")
    expect(page.locator(".found .text")).to_have_text("Aside 500")
