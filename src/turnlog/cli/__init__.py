"""The `turnlog` command. A command's module is loaded only when that command is run."""

import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module

import click

from turnlog.cli import terminal
from turnlog.errors import TurnlogError

# Each command's module and object, under its heading in the help.
COMMANDS = {
    "Try it": {"demo": "demo:command"},
    "Read": {
        "list": "browsing:list_",
        "transcript": "transcript:command",
        "context": "browsing:context",
        "search": "browsing:search",
        "events": "browsing:events",
        "view": "view:command",
        "serve": "serve:command",
    },
    "Audit": {
        "calls": "auditing:calls",
        "replay": "auditing:replay",
        "explain": "auditing:explain",
        "diff": "auditing:diff",
        "stats": "stats:command",
        "failures": "reports:failures",
        "usage": "reports:usage",
        "rebuild": "rebuild:command",
        "verify": "upkeep:verify",
    },
    "Move": {
        "import": "importing:command",
        "export": "moving:export",
        "copy": "moving:copy",
        "changes": "reports:changes",
    },
    "Change": {
        "redact": "upkeep:redact",
        "erase": "upkeep:erase",
        "vacuum": "upkeep:vacuum",
        "reindex": "upkeep:reindex",
        "encrypt": "encrypting:command",
        "distribute": "distributing:command",
    },
}
_PLACES = {name: place for group in COMMANDS.values() for name, place in group.items()}


class _Lazy(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _PLACES:
            return None
        module, _, name = _PLACES[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"turnlog.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _PLACES))
        for heading, group in COMMANDS.items():
            commands = {name: command for name in group if (command := self.get_command(ctx, name))}
            with formatter.section(heading):
                formatter.write_dl([(n.ljust(width), c.get_short_help_str(99)) for n, c in commands.items()])


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="turnlog", message="%(package)s %(version)s")
def cli() -> None:
    """Read, audit and move LLM conversations. STORE is a SQLite file or a postgresql:// URL."""


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. Any error is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = sys.argv[1:] if args is None else args
    complain = partial(terminal.complain, typed=args)
    try:
        status = cli.main(args, "turnlog", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        ctx = error.ctx if isinstance(error, click.UsageError) else None
        hint = f" See `{ctx.command_path} --help`." if ctx else ""
        complain("INVALID_OPTIONS", error.format_message() + hint)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        complain("CANCELLED", "stopped before the end; what was committed stays")
        return 130
    except TurnlogError as error:
        complain(error.code, error.message)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            complain("STORAGE_FAILED", str(error))
        _drop_output()
    except Exception as error:
        if os.environ.get("TURNLOG_DEBUG"):
            raise
        complain(type(error).__name__, f"{error} (set TURNLOG_DEBUG=1 for the traceback)")
    return 1


def _drop_output() -> None:
    """Python flushes once more as it exits, and would report a closed pipe or a full disk again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
