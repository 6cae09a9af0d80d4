"""The public classes and their members."""

import turnlog

NAMES = ("Store", "Conversation", "Turn", "Call", "Stream", "Tool")
CLASSES = [getattr(turnlog, prefix + name) for name in NAMES for prefix in ("", "Async")]


def functions(cls):
    """Each public method, and the getter of each public property, by name."""
    members = {name: getattr(cls, name) for name in dir(cls) if not name.startswith("_")}
    unwrapped = {name: getattr(member, "fget", member) for name, member in members.items()}
    return {name: member for name, member in unwrapped.items() if callable(member)}
