"""The page's web server. It answers only on loopback, and only below an address that holds its token."""

import io
import logging
import secrets
import socket
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import flask
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import Forbidden, HTTPException, NotFound
from werkzeug.serving import make_server

from czsl_models.data.images import PictureError, decode_picture, read_bytes
from czsl_models.data.label_table import ColumnKind
from czsl_models.errors import InputError
from czsl_platform.labelling.session import LabelSession, Response

HOST = "127.0.0.1"
SIDES = {"small": 200, "large": 1400}  # the most pixels on a picture's longer side
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Body = TypeVar("Body", bound=BaseModel)


class AnswerBody(BaseModel):
    picture: int
    answer: Response | None
    before: Response | None


class NameBody(BaseModel):
    header: str
    name: str
    place: int | None = None


class ColumnBody(BaseModel):
    header: str
    kind: ColumnKind
    names: list[str]


class SearchBody(BaseModel):
    text: str


def listen(port: int) -> socket.socket:
    """A socket on loopback. Port 0 is any free one."""
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"the port {port} cannot be used ({error}). Give another with --port.") from None


def serve(session: LabelSession, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Serve the page until Ctrl-C. `on_ready` gets its address."""
    token, port = secrets.token_urlsafe(18), listener.getsockname()[1]
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # it would log each request, with the token
    server = make_server(HOST, port, make_app(session, token), threaded=True, fd=listener.fileno())
    on_ready(f"http://{HOST}:{port}/{token}/")
    server.serve_forever()


def make_app(session: LabelSession, token: str) -> flask.Flask:
    """The page and its calls, all below /TOKEN/."""
    app = flask.Flask(__name__, static_url_path=f"/{token}/static")
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**20)
    page = flask.Blueprint("page", __name__, url_prefix=f"/{token}")

    @app.before_request
    def refuse_other_callers() -> None:
        request = flask.request
        if request.origin not in (None, f"http://{request.host}"):
            raise Forbidden("Only the page itself may ask.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            raise Forbidden("Open the whole address that `czsl label` printed. It is new at each start.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        if flask.request.path.endswith(".js") and response.status_code == 200:
            response.mimetype = "text/javascript"  # Windows' registry may say otherwise, and a module is then refused
        return response

    def path_of(row: int) -> Path:
        paths = session.collection.pictures.paths
        if not 0 <= row < len(paths):
            raise NotFound("There is no such picture.")
        return paths[row]

    @page.get("/")
    def index() -> ResponseReturnValue:
        return app.send_static_file("index.html")

    @page.get("/state")
    def state() -> ResponseReturnValue:
        is_known = flask.request.args.get("after", type=int) == session.revision
        return {} if is_known else session.state()

    @page.get("/pictures/<int:row>/<any(small, large):size>")
    def picture(row: int, size: str) -> ResponseReturnValue:
        return _as_jpeg(path_of(row), size), {"Content-Type": "image/jpeg", "Cache-Control": "private, max-age=3600"}

    @page.post("/answer")
    def answer() -> ResponseReturnValue:
        body = _body(AnswerBody)
        path_of(body.picture)
        is_saved = session.respond(body.picture, body.answer, body.before)
        return {"is_saved": is_saved, "answer": session.picture(body.picture)["answer"], "state": session.state()}

    @page.post("/name")
    def name() -> ResponseReturnValue:
        body = _body(NameBody)
        return {"name": session.add_name(body.header, body.name, body.place), "state": session.state()}

    @page.post("/column")
    def column() -> ResponseReturnValue:
        body = _body(ColumnBody)
        session.add_column(body.header, body.kind, body.names)
        return {"state": session.state()}

    @page.post("/search")
    def search() -> ResponseReturnValue:
        return {"hits": session.search(_body(SearchBody).text)}

    @page.post("/ship")
    def ship() -> ResponseReturnValue:
        session.ship()
        return {"state": session.state()}

    app.register_blueprint(page)
    for kind in (HTTPException, InputError, OSError, ValidationError):
        app.register_error_handler(kind, _as_reply)
    return app


def _body(kind: type[Body]) -> Body:
    return kind.model_validate(flask.request.get_json())


def _as_reply(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 500
    if isinstance(error, PictureError):
        return {"error": error.reason}, 422
    return {"error": str(error)}, 507 if isinstance(error, OSError) else 400


@lru_cache(maxsize=128)
def _as_jpeg(path: Path, size: str) -> bytes:
    """The picture as the models read it, upright and in sRGB. The file's own bytes are never served."""
    picture = decode_picture(path, read_bytes(path), draft=size == "small")
    picture.thumbnail((SIDES[size], SIDES[size]))
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90)
    return content.getvalue()
