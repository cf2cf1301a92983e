"""A report is made to be passed on, so it has no credentials, and each absolute path is cut to its last name."""

import re
from pathlib import Path

from czsl_models.io.uris import without_credentials

ROOT = r"(?:/|[A-Za-z]:\\)"
BEFORE = r"(?:[\w.-]+=)?(?:local-dir:|file://|sqlite:///)?"
LAST_SEPARATOR = r"""[/\\](?=[^\s/\\'"])"""
IN_CODE = re.compile(
    rf"""('{BEFORE}){ROOT}(?:'"'"'|[^'\n])*{LAST_SEPARATOR}"""  # a shell writes an apostrophe in quotes as '"'"'
    rf"""|("{BEFORE}){ROOT}[^"\n]*{LAST_SEPARATOR}"""
    rf"""|((?:^|[\s(,\[]){BEFORE}){ROOT}\S*{LAST_SEPARATOR}"""
)
BACKBONE_IN_PROSE = re.compile(rf"(?<=local-dir:){ROOT}(?:(?! and )[^;,(\n])*{LAST_SEPARATOR}")


def cut_in_code(text: str) -> str:
    """For a command or JSON, where a path that has spaces is quoted."""
    return IN_CODE.sub(r"\1\2\3", without_credentials(text))


def picture_name(path: str) -> str:
    """With its folder, since pictures' names often repeat."""
    return str(Path(*Path(path).parts[-2:]))


def cut_in_prose(text: str) -> str:
    return cut_in_code(BACKBONE_IN_PROSE.sub("", text))
