"""`czsl search`."""

from pathlib import Path
from typing import Annotated

import tyro

from czsl_models.data.config import CollectionConfig
from czsl_models.data.findings import printable
from czsl_platform.cli.output import print_json


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def search(
    data: Annotated[str, tyro.conf.arg(metavar="DATA")],
    text: Annotated[str | None, tyro.conf.arg(metavar="TEXT")] = None,
    /,
    *,
    like: Path | None = None,
    count: int = 20,
    path_column: str | None = None,
    pictures_in: str | None = None,
    backbone: str | None = None,
    size: Annotated[int | None, tyro.conf.arg(name="pictures.size")] = None,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
) -> None:
    """Find pictures by a text or by another picture. Each is encoded once, and a fit reads the same features.

    Args:
        data: A folder, an archive or a table of pictures.
        text: What to look for, such as 'red dress'.
        like: A picture to look for, in place of a text.
        count: The most pictures to list.
        path_column: The table's column of picture paths, if its header is not a usual one.
        pictures_in: The folder or archive that the table's paths start from, if that is not the table's own.
        backbone: As for `czsl fit`. None is its default.
        size: The pictures' side in pixels. None is the default of `czsl fit`.
        as_json: Print a list of each picture's path and score, the best first.
    """
    from czsl_platform.workflows.picking import search_pictures

    config = CollectionConfig.parse(
        {"data": data, "path_column": path_column, "pictures_in": pictures_in, "backbone": backbone, "size": size}
    )
    matches = search_pictures(config, text, like, count)
    if as_json:
        print_json(matches)
        return
    for match in matches:
        print(f"{match['score']:6.3f}  {printable(match['path'])}")
