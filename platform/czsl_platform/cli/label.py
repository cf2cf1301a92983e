"""`czsl label`."""

import shlex
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import tyro

from czsl_models.errors import InputError
from czsl_platform.cli.output import out as console
from czsl_platform.cli.pick import CollectionFlags


def label(
    source: Annotated[CollectionFlags, tyro.conf.arg(name="")],
    *,
    out: Path | None = None,
    batch: int = 20,
    port: int = 0,
    browser: bool = True,
) -> None:
    """Label pictures in a browser, until Ctrl-C. A model suggests the labels, and learns from each batch.

    Args:
        out: The table that keeps the labels. None is DATA-labels.csv, beside the data. An earlier one is continued.
        batch: The pictures in a batch.
        port: The port on 127.0.0.1. With 0, any free one.
        browser: Open the page in a browser.
    """
    from czsl_platform.labelling.server import listen, serve  # these import torch
    from czsl_platform.labelling.session import open_session

    if batch < 1:
        raise InputError("--batch must be at least 1")
    with listen(port) as listener, open_session(source.collection_config(), out, batch) as session:

        def show(address: str) -> None:
            console.print(f"Open {address}", soft_wrap=True)
            console.print(f"Each label is saved at once in {session.file.path}. Ctrl-C stops the page.", soft_wrap=True)
            if browser:
                webbrowser.open(address)

        with suppress(KeyboardInterrupt):
            serve(session, listener, show)
        if session.file.columns:
            console.print(f"\nTo fit a model: {shlex.join(['czsl', *session.fit_arguments()])}", soft_wrap=True)
