"""Each block, item and stop reason of the installed SDKs is classified. A new one fails here until it is."""

from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from anthropic import types as claude
from anthropic.types import beta
from google.genai import types as gemini
from openai.types import responses
from openai.types.chat import chat_completion, chat_completion_chunk
from openai.types.responses.response import IncompleteDetails
from openai.types.responses.response_function_call_output_item_list_param import (
    ResponseFunctionCallOutputItemParam,
)
from typing_extensions import is_typeddict

from turnlog import formats
from turnlog.formats.replies.stop_reasons import ENDINGS
from turnlog.log.messages import Part

# What is not read is sent back to its own provider as it came. Naming one here says that this is enough.
ANTHROPIC = {
    "text": "text",
    "thinking": "thinking redacted_thinking",
    "file": "image document search_result",
    "tool_call": "tool_use",
    "tool_result": "tool_result",
    "compaction": "compaction",
    "other": """server_tool_use mcp_tool_use mcp_tool_result mcp_tool_listing web_search_tool_result
        web_fetch_tool_result advisor_tool_result code_execution_tool_result bash_code_execution_tool_result
        text_editor_code_execution_tool_result tool_search_tool_result container_upload tool_addition
        tool_removal fallback""",
}
RESPONSES = {
    "text": "message",
    "thinking": "reasoning",
    "tool_call": """function_call custom_tool_call computer_call local_shell_call shell_call apply_patch_call
        tool_search_call video_metadata_call video_read_call""",
    "tool_result": """function_call_output custom_tool_call_output computer_call_output
        local_shell_call_output shell_call_output apply_patch_call_output tool_search_output
        video_metadata_call_output video_read_call_output""",
    "compaction": "compaction",
    "other": """file_search_call web_search_call code_interpreter_call image_generation_call mcp_call
        mcp_list_tools mcp_approval_request mcp_approval_response program program_output clock_call
        clock_call_output reasoning_deadline current_time_reminder additional_tools configuration_update
        compaction_trigger item_reference""",
}
GEMINI = {
    "text": "text",
    "file": "inline_data file_data",
    "tool_call": "function_call",
    "tool_result": "function_response",
    "other": "executable_code code_execution_result tool_call tool_response audio_transcription",
}
GEMINI_ATTRIBUTES = """thought thought_signature media_resolution media_processing part_metadata
    video_metadata speech_metadata document_metadata spreadsheet_metadata audio_metadata image_metadata"""


def words(annotation, field="type"):
    """The strings that an annotation allows, or that its classes allow in one field."""
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    if isinstance(annotation, type) and hasattr(annotation, "model_fields"):
        return words(annotation.model_fields[field].annotation)
    if is_typeddict(annotation):
        return words(get_type_hints(annotation)[field])
    return {word for inner in get_args(annotation) for word in words(inner, field)}


def kinds(table):
    return {name: kind for kind, names in table.items() for name in names.split()}


@pytest.mark.parametrize(
    "reasons",
    [
        words(claude.StopReason),
        words(beta.BetaStopReason),
        words(chat_completion.Choice, "finish_reason"),
        words(chat_completion_chunk.Choice, "finish_reason"),
        words(responses.ResponseStatus),
        words(IncompleteDetails, "reason"),
        {reason.value.lower() for reason in gemini.FinishReason},
    ],
)
def test_stop_reasons(reasons):
    assert reasons and reasons - ENDINGS.keys() == set()


def test_anthropic_blocks():
    unions = claude.ContentBlock, claude.ContentBlockParam, beta.BetaContentBlock, beta.BetaContentBlockParam
    fields = {"text": "t", "id": "a", "name": "n", "tool_use_id": "a", "source": {}, "content": "c"}

    def read(name):
        role = "user" if name == "tool_result" else "assistant"
        return formats.get("anthropic").read({"role": role, "content": [{"type": name, **fields}]})[1][0].kind

    assert {name: read(name) for union in unions for name in words(union)} == kinds(ANTHROPIC)


def test_anthropic_deltas():
    assert words(beta.BetaRawContentBlockDelta) == {
        f"{name}_delta" for name in ("text", "input_json", "citations", "thinking", "signature", "compaction")
    }


def test_responses_items():
    fields = {"role": "user", "call_id": "a", "name": "n", "execution": "client", "output": []}

    def read(name):
        content = {"content": "c"} if name == "message" else {}
        return formats.get("openai-responses").read({"type": name, **fields, **content})[1][0].kind

    names = words(responses.ResponseOutputItem) | words(responses.ResponseInputItemParam)
    assert {name: read(name) for name in names} == kinds(RESPONSES)


def test_gemini_parts():
    def read(name):
        part = {name: "t" if name == "text" else {"name": "n"}}
        role = "model" if name == "function_call" else "user"
        return formats.get("gemini").read({"role": role, "parts": [part]})[1][0].kind

    names = gemini.Part.model_fields.keys() - set(GEMINI_ATTRIBUTES.split())
    assert {name: read(name) for name in names} == kinds(GEMINI)


@pytest.mark.parametrize(
    ("format", "union"),
    [
        ("anthropic", beta.beta_tool_result_block_param.Content),
        ("openai-responses", ResponseFunctionCallOutputItemParam),
    ],
)
def test_each_block_that_a_result_may_hold_stays_a_block(format, union):
    assert words(union)
    for name in words(union):
        output = [{"type": name}]
        body = formats.get(format).result(Part("tool_call", id="a", name="n"), output, False)
        assert output == (body["content"][0]["content"] if format == "anthropic" else body["output"])
