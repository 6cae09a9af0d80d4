from tests.faults.support import eventually
from tests.scripted import chunk
from turnlog import Store


def test_text_saved_just_after_a_follower_read_the_live_rows_is_not_missed(backend, monkeypatch):
    def read_then_save(head):
        monkeypatch.undo()
        rows = backend.live(head)
        call.feed(chunk("Hello", "stop"))
        eventually(lambda: len(backend.live(head)) > len(rows), "the text is saved")
        return rows

    with Store(backend) as store:
        chat = store.conversation("c")
        with chat.turn("Hi") as turn, turn.call(model="m") as call:
            monkeypatch.setattr(backend, "live", read_then_save)
            assert next(update.text for update in chat.follow(timeout=1) if update.text) == "Hello"
