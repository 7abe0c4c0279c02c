"""Sending packages by HTTP PUT. No message here quotes a header or the server's text: they may hold credentials."""

import base64
import contextlib
import hashlib
import http
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import requests

from doit_cross.config.release import Upload
from doit_cross.fetching.http_client import REQUEST_ERRORS, HttpClient, IncompleteBody
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.system.processes import check_cancelled
from doit_cross.system.retries import TRANSIENT_STATUSES

_ABSENT = (404, 410)
_ALREADY_THERE = (409, 412)
_BACKOFF = 0.25
_NETWORK_REMEDY = "check upload.to and the network, and run it again"


class _CancellableFile(io.FileIO):
    """A request body that stops being sent when the run is cancelled. urllib3 rewinds it for a retry."""

    def read(self, size: int | None = -1, /) -> bytes:
        check_cancelled()
        return super().read(size)


class HttpTarget:
    """An `UploadTarget` on a server that accepts GET and PUT."""

    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self._authorization = _authorization(upload)
        self._client = HttpClient(upload.retries, _BACKOFF, upload.timeout)
        if self._authorization:  # as `auth`, or a line in ~/.netrc would win
            self._client.auth = self._authorize

    def digest(self, name: str) -> str | None:
        def attempt() -> str | None:
            url, headers = self._url(name), {"Cache-Control": "no-cache"}
            with self._client.get(url, headers=headers, stream=True, timeout=self._upload.timeout) as response:
                if response.status_code in _ABSENT:
                    return None
                self._check(response, name, 200)
                digest = hashlib.sha256()
                for chunk in self._client.chunks(response):
                    digest.update(chunk)
                return digest.hexdigest()

        with self._explaining_errors(name):
            return self._client.retry_incomplete(attempt)

    def send(self, name: str, file: Path, *, replace: bool) -> None:
        headers = {"Content-Type": "application/octet-stream"} | ({} if replace else {"If-None-Match": "*"})
        with self._explaining_errors(name), _CancellableFile(file) as content:
            response = self._client.put(
                self._url(name),
                data=content if file.stat().st_size else b"",
                headers=headers,
                timeout=self._upload.timeout,
                allow_redirects=False,
                stream=True,  # only the status matters
            )
        with response:
            self._check(response, name, 200, 201, 202, 204, *_ALREADY_THERE)

    def close(self) -> None:
        self._client.close()

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._authorization
        return request

    def _url(self, name: str) -> str:
        base, mark, query = self._upload.to.partition("?")
        return f"{base.rstrip('/')}/{quote(os.fsencode(name))}{mark}{query}"

    @contextlib.contextmanager
    def _explaining_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except requests.exceptions.SSLError:
            remedy = "if you signed it yourself, name its file in $REQUESTS_CA_BUNDLE"
            raise Unavailable("the server's TLS certificate could not be verified", remedy) from None
        except ValueError:
            raise UsageError("upload.to is a malformed URL", "fix it") from None
        except (*REQUEST_ERRORS, IncompleteBody) as error:
            cause = str(error) if isinstance(error, IncompleteBody) else self._client.cause_of(error)
            raise Unavailable(f"cannot upload {name}: {cause}", _NETWORK_REMEDY) from None

    def _check(self, response: requests.Response, name: str, *good: int) -> None:
        code, upload = response.status_code, self._upload
        if code in good:
            return
        status = f"HTTP {code}"
        with contextlib.suppress(ValueError):
            status += f" {http.HTTPStatus(code).phrase}"
        if code in TRANSIENT_STATUSES:
            raise Unavailable(f"cannot upload {name}: {status}", _NETWORK_REMEDY)
        remedy = "check that upload.to is the final URL, and that it takes both GET and PUT"
        if code in (401, 403):
            variables = f"${upload.token_env}, or ${upload.user_env} and ${upload.password_env}"
            remedy = f"{'check' if self._authorization else 'set'} {variables}"
        raise Unavailable(f"the server answered {response.request.method} of {name} with {status}", remedy)


def _authorization(upload: Upload) -> str:
    token, user, password = (
        os.environ.get(name, "") for name in (upload.token_env, upload.user_env, upload.password_env)
    )
    if token.strip():
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise UsageError(f"${upload.token_env} holds a space, or what is not ASCII", "set it to the token alone")
        return f"Bearer {token.strip()}"
    if password and not user:
        raise UsageError(f"${upload.password_env} is set, but ${upload.user_env} is not", "set both")
    return f"Basic {base64.b64encode(os.fsencode(f'{user}:{password}')).decode()}" if user else ""
