"""Where commands print. Results go to standard output; progress, warnings and errors go to standard error."""

import json

from rich.console import Console

from czsl_models.io.uris import without_credentials

# Users' names and paths are text: rich must find neither markup nor emoji codes in them.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def warn(message: str) -> None:
    err.print(f"warning: {without_credentials(message)}", style="yellow", soft_wrap=True)
