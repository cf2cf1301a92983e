"""URIs, and taking the credentials out of any text that leaves czsl.

`urllib.parse` does not do the second job. These URIs lie anywhere in an error's text, and their passwords are seldom
escaped, so it would take one with a `/`, `?` or `#` for a host, a path or a query.
"""

import re
from typing import Any

# A URI that has been taken for a Path keeps only one of its two slashes.
SCHEME = re.compile(r"([a-z][\w+.-]{0,30}://|\b(?:https?|s?ftps?|s3|gs|gcs|abfss?|wasbs?):/)", re.IGNORECASE)
REQUEST = "url: /"  # how `requests` quotes a URL without its scheme and host

# The parameters that say where something is, or how to reach it. Any other may be a secret, whatever its name.
STORAGE_PARAMETERS = """
    region location scheme endpoint_override project_id retry_limit_seconds smart_defaults use_mmap background_writes
    allow_bucket_creation allow_bucket_deletion allow_delayed_open tls_ca_file_path tls_ca_dir_path enable_tls
    tls_verify_certificates blob_storage_authority dfs_storage_authority blob_storage_scheme dfs_storage_scheme
    credential_kind tenant_id client_id replication buffer_size default_block_size
"""
DATABASE_PARAMETERS = """
    host port unix_socket dbname user driver charset options application_name target_session_attrs connect_timeout
    timeout mode uri check_same_thread sslmode sslrootcert sslcert sslkey sslcrl channel_binding gssencmode ssl_ca
    ssl_cert ssl_key ssl_mode ssl_verify_cert ssl_verify_identity ssl_check_hostname encrypt trustservercertificate
    trusted_connection
"""
PICTURE_PARAMETERS = "v version w h width height size format d"  # Label Studio gives a file's path as d
UI_PARAMETERS = "workflowtype viewstatesharekey searchfilter orderbykey orderbyasc"
HARMLESS = frozenset(f"{STORAGE_PARAMETERS} {DATABASE_PARAMETERS} {PICTURE_PARAMETERS} {UI_PARAMETERS}".split())

QUERY = re.compile(r"""(?:\?|[#;](?=[\w.-]{1,64}=))[^\s'")\]]\S*""")  # or a fragment that has parameters
QUERY_OF_A_FILE = re.compile(r"(?P<extension>\.\w{2,5})(?P<query>\?[\w.-]{1,64}=\S*)")  # with no scheme before it
CLOSING_MARKS = "'\")]"
PUNCTUATION = ",:;."
PARAMETER = re.compile(r"(?P<name>[\w.-]+)=(?P<value>[^?#;]*)")
PASSWORD_WITH_SPACES = re.compile(r"[^\s/:@]+:(?![\d'\")\],:;.]*(?:[/?#\s]|$))[^\s@]+(?: [^\s@]+){1,7}@")
SERVER_AND_PATH = re.compile(r"(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[\da-f:]+\]):\d{1,5}/", re.IGNORECASE)
SCALED_PICTURE = re.compile(r"[\w-]+:\d{1,5}/[^@]*@\dx\.\w{3,4}(?:$|[?:'\")])")  # minio:9000/logo@2x.png


def is_uri(text: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]*://", text) is not None


def without_credentials(text: str) -> str:
    """The text, with each URI in it cut down to its scheme, host, path and harmless parameters.

    What is left of a URI names the same place, so it may be stored and opened again.
    """
    if "?" not in text and ":/" not in text and REQUEST not in text:
        return text
    return "\n".join(map(_without_secret_parameters, _without_logins(text).split("\n")))


def redacted(value: Any) -> Any:
    """A value for JSON, without the credentials in its texts. An `id` stays whole, since users join rows by it."""
    if isinstance(value, dict):
        return {redacted(key): item if key == "id" else redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    return without_credentials(value) if isinstance(value, str) else value


def _without_logins(text: str) -> str:
    start, *pieces = SCHEME.split(text)
    kept = [start]
    logins = set()
    for scheme, rest in zip(pieces[::2], pieces[1::2], strict=True):
        login = _login(scheme.partition(":")[0].lower(), rest)
        kept += [scheme, rest.removeprefix(login)]
        logins.add(login)
    text = "".join(kept)
    for login in sorted(logins):
        text = _without_echo(text, login)
    return text


def _login(scheme: str, rest: str) -> str:
    """The `USER:PASSWORD@` or `TOKEN@` that follows a scheme, or nothing. People seldom escape a password."""
    if spaced := PASSWORD_WITH_SPACES.match(rest):
        return spaced[0]
    uri = re.split(r"\s", rest, maxsplit=1)[0]
    authority = re.split(r"[/?#]", uri, maxsplit=1)[0]
    if ":" not in authority:
        user = authority[: authority.rfind("@") + 1]
        is_container = scheme.startswith(("abfs", "wasb"))  # Azure's CONTAINER@ACCOUNT
        return "" if is_container or user == "anonymous@" else user
    begins_with_server = SERVER_AND_PATH.match(uri) or SCALED_PICTURE.match(uri)
    if scheme == "hdfs" or (scheme in ("http", "https") and begins_with_server):
        return authority[: authority.rfind("@") + 1]  # any later @ is in the path, as in logo@2x.png
    before_query = re.split(r"[?&][\w.-]+=", uri, maxsplit=1)[0]
    if "@" not in before_query:
        is_host_and_port = re.fullmatch(r".*:\d*", authority)
        return "" if is_host_and_port else uri[: uri.rfind("@") + 1]
    if scheme == "s3":  # a secret key may have slashes, and an object's name may have an @
        bucket_end = f"{before_query}/".index("/", before_query.index("@"))
        before_query = before_query[:bucket_end]
    return before_query[: before_query.rfind("@") + 1]


def _without_echo(text: str, login: str) -> str:
    """A library that misreads a password quotes its end as a port or a path, as in "nonnumeric port: 'WORD@host'"."""
    for separator in re.finditer(r"[:/](?!@)", login):
        for opening in ("'", '"', REQUEST):
            text = text.replace(opening + login[separator.end() :], opening)
    return text


def _without_secret_parameters(line: str) -> str:
    """A path may have spaces, so every query from the first URI to the end of the line counts."""
    starts = [line.index(REQUEST)] if REQUEST in line else []
    if scheme := SCHEME.search(line):
        starts.append(scheme.start())
    start = min(starts, default=len(line))
    return QUERY_OF_A_FILE.sub(_shortened_name, line[:start]) + QUERY.sub(_harmless_part, line[start:])


def _shortened_name(name: re.Match[str]) -> str:
    """For a sentence such as "cdn/1.jpg?sig=3: it is missing". A text that ends there may be a file's real name."""
    if name.end() == len(name.string):
        return name[0]
    return f"{name['extension']}?...{_ending(name)}"


def _harmless_part(query: re.Match[str]) -> str:
    ending = _ending(query)
    separator = query[0][0]
    parameters = query[0][1:].removesuffix(ending)
    kept = "&".join(filter(_is_harmless, parameters.split("&")))
    return separator + kept + ending if kept else ending


def _ending(query: re.Match[str]) -> str:
    """The quotes and punctuation with which a sentence follows a query. A URI that stands alone has none."""
    ending = query[0].removeprefix(query[0].rstrip(CLOSING_MARKS + PUNCTUATION))
    is_last = query.end() == len(query.string)
    return "" if is_last and not ending.strip(PUNCTUATION) else ending


def _is_harmless(parameter: str) -> bool:
    parts = PARAMETER.fullmatch(parameter)
    if not parts or parts["name"].lower() not in HARMLESS:
        return False
    return not re.search(r"(?::|%3A).*(?:@|%40)", parts["value"], re.IGNORECASE)  # a proxy's USER:PASSWORD@HOST
