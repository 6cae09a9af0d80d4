from tests import model

IDS = ("message", "part", "queued", "turn", "call", "reply", "tool call", "tool run", "compaction", "summary")


def test_random_histories_agree_with_a_naive_model_at_every_position(target, anyio_backend):
    seeds = range(4) if anyio_backend == "asyncio" else range(4, 8)
    counts = model.run(target, seeds=seeds, steps=40, backend=anyio_backend)
    assert counts["switches"]
    assert [kind for kind in IDS if not counts[f"redactions by {kind}"]] == []
