"""What a turn costs on a Citus cluster, beside plain PostgreSQL."""

from functools import partial

from benchmarks.against_peers import NewTarget, Race
from benchmarks.stores import Turnlog
from benchmarks.workload import Workload, figure, interleaved, table
from tests.postgres import Existing


async def run(plain: NewTarget, url: str, work: Workload, rounds: int) -> None:
    with Existing(url) as cluster:
        races = {
            name: Race([Turnlog], new_target, work, rounds)
            for name, new_target in {"PostgreSQL": plain, "Citus": cluster.schema}.items()
        }
        rows = []
        for title, measure in {
            "Chat turn at 1,000 messages: read and append, ms": Race.chat_turn,
            "Agent turn at 1,000 messages: two calls and a tool, ms": Race.agent_turn,
            "Append of four messages, ms": Race.append,
            "Warm context, 1,000 messages, ms": partial(Race.warm, messages=1000),
        }.items():
            taken = await interleaved(
                {n: partial(measure, race, Turnlog) for n, race in races.items()}, rounds
            )
            rows.append([title, *map(figure, taken.values()), f"{taken['Citus'] / taken['PostgreSQL']:.1f}×"])
    table(["Work", *races, "Cost"], rows)
