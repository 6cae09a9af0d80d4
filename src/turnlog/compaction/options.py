"""What each option may be. This module loads pydantic, so it is imported only when options are given."""

import inspect
import reprlib
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from turnlog.errors import InvalidOptions
from turnlog.log.events import Trigger


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _synchronous(function: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        raise ValueError("it is async")
    return function


Whole = Annotated[int, BeforeValidator(_whole)]
Function = Callable[..., Any]
Synchronous = Annotated[Function, AfterValidator(_synchronous)]

_SUMMARIZE = "a function of one request; write one, or take one from turnlog.summarizers"
_ESTIMATOR = "a synchronous function from messages to tokens; leave it out for the default"


class Options(BaseModel):
    """Each field's description completes "it must be …" with the range and the fix."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def check(cls, **given: object) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            rule = cls.model_fields[name].description
            raise InvalidOptions(f"{name} is {reprlib.repr(given[name])}, and must be {rule}") from None

    def numbers(self) -> dict[str, Any]:
        """The options that an attempt's record keeps."""
        return {name: value for name, value in self if isinstance(value, int | float)}


class CompactionOptions(Options):
    compact: Function = Field(
        description="a function of (state, ctx); of a built-in compactor, pass its .compact"
    )
    should_compact: Synchronous | None = Field(
        description="a synchronous function of (state, ctx); move slow or async work into the compactor"
    )
    triggers: frozenset[Trigger] = Field(
        strict=False,
        description="a set of 'before_turn', 'before_call', 'after_turn' and 'manual'; try {'before_turn'}",
    )
    enabled: bool = Field(description="True or False; pass False to turn compaction off")
    estimator: Synchronous | None = Field(description=_ESTIMATOR)


class BuiltInOptions(Options):
    estimator: Synchronous | None = Field(description=_ESTIMATOR)
    summary_words: Whole = Field(gt=0, description="a whole number above 0; the default is 1000")
    summary_input_tokens: Whole | None = Field(
        ge=1000,
        description="a whole number of 1000 or more; pass about 75% of the summariser's context window",
    )


class LayeredOptions(BuiltInOptions):
    max_tokens: Whole = Field(gt=0, description="a whole number above 0; pass the model's context window")
    threshold: float = Field(ge=0.5, le=0.95, description="from 0.5 to 0.95; the default is 0.8")
    preserve_recent: Whole = Field(ge=2, description="a whole number of 2 or more; the default is 4")
    max_tool_result_chars: Whole = Field(gt=0, description="a whole number above 0; the default is 5000")
    summarize: Function | None = Field(description=_SUMMARIZE)


class AutoOptions(Options):
    budget: Whole | None = Field(
        gt=0, description="a whole number above 0; leave it out to follow the model's context window"
    )
    summarize: Function | None = Field(description=_SUMMARIZE)
    estimator: Synchronous | None = Field(description=_ESTIMATOR)


class PromptOptions(BuiltInOptions):
    summarize: Function = Field(description=_SUMMARIZE)
    prompt: str = Field(pattern=r"\S", description="text that is not blank; say what a summary should keep")
    threshold_tokens: Whole = Field(
        gt=0, description="a whole number above 0; pass about 80% of the model's context window"
    )
    appendix_tokens: Whole | None = Field(
        ge=0, description="a whole number of 0 or more; leave it out for a tenth of the threshold"
    )
