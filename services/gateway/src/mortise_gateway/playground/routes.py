"""Serves the page and its files. They hold nothing private, so they need no key: the page asks for one."""

import base64
import hashlib
import re
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_FOLDER = Path(__file__).with_name("static")
_PAGE = "index.html"
_FILES = {"/" if file.name == _PAGE else f"/playground/{file.name}": file.name for file in _FOLDER.iterdir()}


def is_playground(scope: Scope) -> bool:
    """The method counts, because `POST /` is TGI's."""
    return scope["method"] in ("GET", "HEAD") and scope["path"] in _FILES


def add_playground(app: Starlette) -> None:
    files = StaticFiles(directory=_FOLDER, follow_symlink=True)
    headers = {
        "content-security-policy": _policy(),
        "x-content-type-options": "nosniff",
        "referrer-policy": "no-referrer",
        # The names have no version in them, so a browser has to ask whether a file has changed.
        "cache-control": "no-cache",
    }

    async def playground(request: Request) -> Response:
        response = await files.get_response(_FILES[request.scope["path"]], request.scope)
        response.headers.update(headers)
        return response

    for path in _FILES:
        app.add_route(path, playground, methods=["GET"], include_in_schema=False)


def _policy() -> str:
    """Nothing comes from elsewhere or goes there, and Trusted Types keep any string from becoming markup."""
    (inline,) = re.findall(rb"<script>(.*?)</script>", (_FOLDER / _PAGE).read_bytes().replace(b"\r", b""), re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(inline).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
