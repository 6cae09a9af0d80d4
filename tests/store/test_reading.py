from tests.scripted import chunk


def test_text_saved_just_after_a_follower_read_the_live_rows_is_not_missed(store, chat, monkeypatch):
    engine = store._inner._engine

    def read_then_save(head):
        monkeypatch.undo()
        rows = engine.backend.live(head)
        call.feed(chunk("Hello", "stop"))
        for work in engine.heartbeat.of("c"):
            work.save()
        return rows

    with chat.turn("Hi") as turn, turn.call(model="m") as call:
        monkeypatch.setattr(engine.backend, "live", read_then_save)
        assert next(update.text for update in chat.follow(timeout=1) if update.text) == "Hello"
