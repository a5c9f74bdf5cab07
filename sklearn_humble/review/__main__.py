"""The command line for whoever is on call: ``python -m sklearn_humble.review``."""

import argparse
import json
import math
import sys
from typing import Any

import numpy as np

from ..report import make_report
from ._queue import ReviewQueue
from ._queue.status import alerts

_ALL_IS_WELL, _SOMEONE_MUST_ACT, _COULD_NOT_RUN = 0, 1, 2
_COMMANDS = {
    "status": "print the status as JSON, and exit with 1 if someone must act",
    "report": "write the report, as one HTML page",
    "pause": "send every row to people, in all workers",
    "resume": "end a pause",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        """Keep an argument that is out of place from being shown: it may be a URL."""
        for argument in sys.argv[1:]:
            if "@" in argument or "password" in argument:
                message = message.replace(argument, "STORAGE")
        super().error(message)


def main() -> int:
    """Run the command in `sys.argv`, and return the exit code."""
    arguments = _parser().parse_args()
    try:
        return _run(arguments)
    except (ValueError, OSError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return _COULD_NOT_RUN


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m sklearn_humble.review",
        description="Look after a stored review queue or labelling job. It needs no model.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument(
            "storage", metavar="STORAGE", help="a SQLite file, or a postgresql:// URL"
        )
        command.add_argument("--name", default="default", help="the queue's name there")
        if name in ("status", "report"):
            command.add_argument(
                "--start", help="count rows from this date or time, in UTC"
            )
            command.add_argument("--stop", help="count rows before this date or time")
        if name == "report":
            command.add_argument(
                "--output", default="report.html", help="the file to write (report.html)"
            )
    return parser


def _run(arguments: argparse.Namespace) -> int:
    queue = ReviewQueue.open(arguments.storage, name=arguments.name)
    if arguments.command == "status":
        status = queue.status(start=arguments.start, stop=arguments.stop)
        found = alerts(status)
        print(json.dumps(_plain({"alerts": found, **status}), indent=2, allow_nan=False))
        return _SOMEONE_MUST_ACT if found else _ALL_IS_WELL

    if arguments.command == "report":
        make_report(queue, start=arguments.start, stop=arguments.stop).save(
            arguments.output
        )
        print(f"Wrote {arguments.output}")
    elif arguments.command == "pause":
        queue.paused = True
        print(f"The queue {queue.name!r} is paused, so every row goes to people.")
    else:
        queue.paused = False
        print(f"The queue {queue.name!r} is not paused.")
    return _ALL_IS_WELL


def _plain(value: Any) -> Any:
    """Return a value in the types of JSON. What is unknown becomes null."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else f"{value}Z"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


if __name__ == "__main__":
    sys.exit(main())
