from turnlog import Store


def test_a_withheld_reply_is_for_auditors_and_still_counts(target):
    response = {
        "choices": [{"message": {"role": "assistant", "content": "SECRET"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 2},
    }
    with Store(target) as store:
        chat = store.conversation("c")
        with chat.turn("Tell me.") as turn, turn.call(model="any") as call:
            call.complete(response, withheld=True)
        [shown] = chat.transcript().turns
        assert [part.text for part in shown.parts] == ["Tell me."] and shown.usage.total == 9
        assert [message.text for message in chat.context().messages] == ["Tell me."]
        assert chat.history()[-1].text == "SECRET"
        assert store.verify().ok
