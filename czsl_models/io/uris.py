"""URIs that may hold credentials."""

import re

# USER:PASSWORD@ before a host, but not Azure's CONTAINER@ACCOUNT. A password may hold an unescaped slash.
USER = re.compile(r"://(?:[^/\s:]*:(?!\d+/)\S*|(?<!abfs://)(?<!abfss://)[^/\s]*)@")
SECRETS = "password|passwd|pwd|secret|token|key|sig|signature|odbc_connect"
PARAMETER = re.compile(rf"(?<=[?&])[\w-]*(?:{SECRETS})=[^&\s]*&?", re.IGNORECASE)


def is_uri(text: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]*://", text) is not None


def without_credentials(text: str) -> str:
    """The text, with the credentials removed from any URI in it."""
    return USER.sub("://", PARAMETER.sub("", text))
