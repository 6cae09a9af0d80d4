"""Usage added up for a table, and laid out as stacked bars over time."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta

from msgspec import Struct

from turnlog import Usage, UsageRow

COLOURS = 6  # the largest groups have one each, and the rest share another
_MOST_DAYS = 120  # a longer period is shown by month
_FEWEST_DAYS = 7


class Total(Struct, frozen=True):
    name: str
    calls: int
    usage: Usage
    cost: float | None  # of the calls with a known price; `None` if there are none
    unpriced: int  # calls that have tokens and no known price

    @staticmethod
    def of(name: str, rows: Sequence[UsageRow]) -> "Total":
        costs = [row.cost for row in rows if row.cost is not None]
        return Total(
            name,
            sum(row.calls for row in rows),
            sum((row.usage for row in rows), Usage()),
            sum(costs) if costs else None,
            sum(row.calls for row in rows if row.cost is None and row.usage.total),
        )


class Bar(Struct, frozen=True):
    """One group in one period. Its measures are percentages of the chart."""

    x: float
    y: float
    width: float
    height: float
    colour: int
    title: str


class Chart(Struct, frozen=True):
    title: str
    bars: list[Bar]
    levels: list[tuple[float, str]]  # grid lines, from the top
    periods: list[str]


def totals(rows: Sequence[UsageRow], by: str) -> list[Total]:
    """One for each group, largest first."""
    groups = defaultdict(list)
    for row in rows:
        groups[_name(row, by)].append(row)
    return sorted((Total.of(*group) for group in groups.items()), key=lambda total: -total.usage.total)


def over_time(rows: Sequence[UsageRow], by: str, groups: list[Total]) -> list[Chart]:
    if not rows:
        return []
    periods = _periods([date.fromisoformat(str(row.group["day"])) for row in rows])
    unit = "day" if len(periods[0]) == len("2026-01-31") else "month"
    colours = {total.name: n for n, total in enumerate(groups[:COLOURS])}
    names = [*colours, "others"]

    def chart(title: str, measure: Callable[[UsageRow], float], written: Callable[[float], str]) -> Chart:
        stacks = {period: defaultdict[int, float](float) for period in periods}
        for row in rows:
            period = str(row.group["day"])[: len(periods[0])]
            stacks[period][colours.get(_name(row, by), len(colours))] += measure(row)
        highest = max(sum(stack.values()) for stack in stacks.values())
        if not highest:
            return Chart(title, [], [], periods)
        step = _round_up(highest / 4)
        steps, slot, bars = math.ceil(highest / step), 100 / len(periods), []
        for n, (period, stack) in enumerate(stacks.items()):
            y = 100.0
            for colour, value in sorted(stack.items()):
                y -= (height := 100 * value / (steps * step))
                about = f"{period} · {names[colour]} · {written(value)}"
                bars.append(Bar((n + 0.12) * slot, y, 0.76 * slot, height, colour, about))
        return Chart(
            title, bars, [(100 - 100 * n / steps, written(n * step)) for n in range(steps + 1)], periods
        )

    return [
        chart(f"Cost per {unit}", lambda row: row.cost or 0, dollars),
        chart(f"Tokens per {unit}", lambda row: row.usage.total, short),
    ]


def short(count: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if count >= 0.9995 * size:
            return f"{float(f'{count / size:.3g}'):g}{letter}"
    return f"{count:g}"


def dollars(cost: float) -> str:
    """To the cent, or to two digits where it is less."""
    places = 1 - math.floor(math.log10(cost)) if 0 < cost < 0.01 else 2
    return f"${cost:,.{places}f}"


def _name(row: UsageRow, by: str) -> str:
    return row.group[by] or "(none)"


def _periods(days: list[date]) -> list[str]:
    """Every day or month from the first to the last, so that a pause shows as one."""
    last = max(days)
    count = max((last - min(days)).days + 1, _FEWEST_DAYS)
    every = [(last - timedelta(back)).isoformat() for back in reversed(range(count))]
    return every if count <= _MOST_DAYS else list(dict.fromkeys(day[:7] for day in every))


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * step for step in (1, 2, 5, 10) if power * step >= value)
