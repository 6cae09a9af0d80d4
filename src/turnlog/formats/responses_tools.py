"""The kinds of tool call that a Responses client must answer. Each has an output item of its own shape."""

from typing import Any

from turnlog.formats import blocks
from turnlog.log.messages import Part
from turnlog.values import Json

INPUT_BLOCKS = ("input_text", "input_image", "input_file")

# A call's type, and the field that holds its arguments.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "tool_search_call": "arguments",
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
}
_RESULTS = {f"{kind}_output" for kind in _CALLS} | {"tool_search_output"}

# A computer call is answered with a screenshot or not at all: this is one blank pixel.
_NO_SCREENSHOT = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


def _on_client(item: Json) -> bool:
    return not item["type"].startswith("tool_search") or item.get("execution") not in (None, "server")


def is_call(item: Json) -> bool:
    return item["type"] in _CALLS and _on_client(item)


def is_result(item: Json) -> bool:
    return item["type"] in _RESULTS and _on_client(item)


def read_call(item: Json) -> Part:
    kind = item["type"]
    id = blocks.field(item, "call_id", str, f"a {kind}")
    key = "actions" if item.get("actions") else _CALLS[kind]
    arguments = item.get(key)
    if kind == "function_call":
        return blocks.call_part(id, blocks.field(item, "name", str, "a function_call"), arguments)
    name = blocks.optional(item, "name") or kind.removesuffix("_call")
    return blocks.call_part(id, name, arguments if type(arguments) is dict else {key: arguments}, kind)


def write_result(call: Part, output: Any, error: bool) -> Json:
    """The item that answers a call. Output that already has the item's own shape is used as it is."""
    kind = call.type if call.type in _CALLS else "function_call"
    item = {"type": f"{kind}_output", "call_id": call.call_key}
    listed = type(output) is list and all(type(entry) is dict for entry in output)
    if kind == "tool_search_call":
        return item | {"type": "tool_search_output", "execution": "client", "tools": output if listed else []}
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
