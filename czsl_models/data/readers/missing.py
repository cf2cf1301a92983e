"""Telling the user why listed pictures are not found, and what can help."""

from czsl_models.data.listing import Row


def advice_on_missing(missing: list[Row], listed: int) -> str:
    """The heading of the fault, given the rows whose files are missing and the number of all rows."""
    if len(missing) < listed or listed == 1:
        return "these pictures cannot be read. Repair them, or leave them out with --skip-bad-pictures"
    return (
        "every picture is missing. A table's paths are absolute, or start from its folder; else one rule must find "
        "most of them, by dropping a common prefix and adding a folder or an extension. Give their folder with "
        "--pictures-in"
    )
