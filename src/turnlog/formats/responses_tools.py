"""The kinds of tool call that a Responses client must answer. Each has an output item of its own shape."""

from typing import Any

from msgspec.structs import replace

from turnlog.formats import blocks
from turnlog.log.messages import Part
from turnlog.values import Json

INPUT_BLOCKS = ("input_text", "input_image", "input_file", "input_audio")

# A call's type, and the field that holds its arguments. With none, they are the item's own fields.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "tool_search_call": "arguments",
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "video_metadata_call": "",
    "video_read_call": "",
}
_ENVELOPE = ("type", "id", "call_id", "status", "execution")
_RESULTS = {f"{kind}_output" for kind in _CALLS} | {"tool_search_output"}
# The items of the tools that the server always runs itself.
_HOSTED = frozenset(
    {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call"}
    | {"program", "program_output", "clock_call", "clock_call_output"}
)

# A computer call is answered with a screenshot or not at all: this is one blank pixel.
_NO_SCREENSHOT = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


def _on_client(item: Json) -> bool:
    either_side = item["type"].startswith(("tool_search", "video_"))
    return not either_side or item.get("execution") not in (None, "server")


def is_call(item: Json) -> bool:
    return item["type"] in _CALLS and _on_client(item)


def is_result(item: Json) -> bool:
    return item["type"] in _RESULTS and _on_client(item)


def is_notice(item: Json) -> bool:
    """Whether it is a function's output that answers no call. It then has its tool's name."""
    return item["type"] == "function_call_output" and not item.get("call_id") and bool(item.get("name"))


def is_hosted(item: Json) -> bool:
    """Whether this item of a response is the work of a tool that the server ran. Any output there is."""
    kind, environment = blocks.optional(item, "type"), item.get("environment")
    if kind == "shell_call":
        return type(environment) is dict and environment.get("type") != "local"
    return kind in _HOSTED or kind in _RESULTS or (kind in _CALLS and not _on_client(item))


def read_call(item: Json) -> Part:
    call, echoed = _plain_call(item), blocks.echoed(item, "caller")
    is_cut = call.error or item.get("status") == "incomplete"
    return replace(call, error=is_cut, ongoing=bool(item.get("async")), echoed=echoed)


def _plain_call(item: Json) -> Part:
    kind = item["type"]
    id = blocks.field(item, "call_id", str, f"a {kind}")
    key = "actions" if item.get("actions") else _CALLS[kind]
    arguments = item.get(key) if key else {name: item[name] for name in item if name not in _ENVELOPE}
    if kind == "function_call":
        return blocks.call_part(id, blocks.field(item, "name", str, "a function_call"), arguments)
    name = blocks.optional(item, "name") or kind.removesuffix("_call")
    return blocks.call_part(id, name, arguments if type(arguments) is dict else {key: arguments}, kind)


def write_result(call: Part, output: Any, error: bool) -> Json:
    """The item that answers a call. Output that already has the item's own shape is used as it is."""
    kind = call.type if call.type in _CALLS else "function_call"
    item = {"type": f"{kind}_output", "call_id": call.call_key} | blocks.echo(call)
    listed = type(output) is list and all(type(entry) is dict for entry in output)
    if kind == "tool_search_call":
        return item | {"type": "tool_search_output", "execution": "client", "tools": output if listed else []}
    if kind.startswith("video_"):
        status = {"status": "completed"} if kind == "video_read_call" else {}
        told = output if type(output) is dict else blocks.json_text(output)
        return item | status | {"execution": "client", "output": told}
    if kind == "computer_call":
        if type(output) is dict:
            return item | {"output": output}
        return item | {"output": {"type": "computer_screenshot", "image_url": _NO_SCREENSHOT}}
    if kind in ("function_call", "custom_tool_call") and blocks.is_content(output, INPUT_BLOCKS):
        return item | {"output": output}
    text = blocks.json_text(output)
    if kind == "shell_call":
        streams = {"stdout": "" if error else text, "stderr": text if error else ""}
        run = streams | {"outcome": {"type": "exit", "exit_code": int(error)}}
        return item | {"output": output if listed else [run]}
    if kind == "apply_patch_call":
        return item | {"status": "failed" if error else "completed", "output": text}
    return item | ({"id": call.call_key} if kind == "local_shell_call" else {}) | {"output": text}
