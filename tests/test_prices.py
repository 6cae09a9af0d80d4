from datetime import UTC, datetime

import genai_prices
import pytest

from turnlog import InvalidOptions, Price, Usage
from turnlog.prices import cost

TIME = datetime(2026, 1, 5, 12, tzinfo=UTC)


@pytest.mark.parametrize("model", ["gpt-4o-2024-08-06", "claude-sonnet-4-5", "gemini-2.5-pro", "o3"])
@pytest.mark.parametrize("prompt", [1_000, 200_000, 200_001, 900_000])
def test_a_cost_is_what_the_price_list_itself_works_out(model, prompt):
    theirs = genai_prices.Usage(input_tokens=prompt, output_tokens=700, cache_read_tokens=300)
    expected = genai_prices.calc_price(theirs, model, genai_request_timestamp=TIME).total_price
    assert cost(model, Usage(prompt, 700, 300), time=TIME) == pytest.approx(float(expected))


def test_a_name_may_carry_its_provider():
    usage = Usage(1000, 10)
    assert cost("openai:gpt-4o", usage) == cost("openai/gpt-4o", usage) == cost("gpt-4o", usage) > 0
    assert cost("models/gemini-2.5-pro", usage) == cost("gemini-2.5-pro", usage) > 0
    assert cost("us.anthropic.claude-sonnet-4-20250514-v1:0", usage) > 0


@pytest.mark.parametrize("model", [None, "", "our-own-model", "ollama/llama3"])
def test_an_unknown_price_is_none(model):
    assert cost(model, Usage(1000, 10)) is None


def test_the_users_own_price_comes_first():
    prices = {"gpt-4o": Price(input=1, output=2, cached=0)}
    assert cost("gpt-4o-2024-08-06", Usage(3_000_000, 1_000_000, 2_000_000), prices=prices) == 3
    with pytest.raises(InvalidOptions, match="price output"):
        Price(1, -1)
