"""One download over HTTP(S), with retries and resume."""

import re
import threading
from concurrent.futures import Future, wait
from pathlib import Path

import requests

from doit_cross.config.fetching import Downloads
from doit_cross.fetching.http_client import REQUEST_ERRORS, HttpClient, IncompleteBody
from doit_cross.model.console import Progress
from doit_cross.model.errors import Unavailable
from doit_cross.state.step_context import StepContext
from doit_cross.system.processes import check_cancelled


class Transfer:
    """A download into the file `partial`, which resumes from whatever that file holds."""

    def __init__(self, url: str, partial: Path, downloads: Downloads, context: StepContext) -> None:
        self._url, self._partial, self._downloads, self._context = url, partial, downloads, context
        self._client = HttpClient(downloads.retries, downloads.backoff, downloads.timeout)
        self._validator = ""

    def complete(self, progress: Progress) -> None:
        """Finish the download.

        It runs in a thread that Ctrl-C abandons, since a wait for a silent server cannot be woken.
        """
        outcome: Future[None] = Future()

        def transfer() -> None:
            try:
                self._complete(progress)
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=transfer, daemon=True).start()
        while not wait([outcome], timeout=0.05).done:
            check_cancelled()
        outcome.result()

    def _complete(self, progress: Progress) -> None:
        with self._client as client:
            try:
                client.retry_incomplete(lambda: self._request(progress), self._bytes_saved)
            except IncompleteBody as error:
                raise Unavailable(f"the download stopped after {self._bytes_saved()} bytes: {error}") from None
            except REQUEST_ERRORS as error:
                raise Unavailable(client.cause_of(error)) from None

    def _bytes_saved(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def _request(self, progress: Progress) -> None:
        saved, headers = self._bytes_saved(), {}
        if saved:
            headers["Range"] = f"bytes={saved}-"
            headers |= {"If-Range": self._validator} if self._validator else {}
        with self._client.get(self._url, headers=headers, stream=True, timeout=self._downloads.timeout) as response:
            span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
            if response.status_code == 206 and span and int(span[1]) == saved:
                total = int(span[2]) if span[2] != "*" else None
            elif response.status_code in (206, 416):
                self._partial.unlink(missing_ok=True)
                raise IncompleteBody("the server cannot resume it")
            elif response.status_code == 200:
                length, tag = response.headers.get("Content-Length", ""), response.headers.get("ETag", "")
                saved, total = 0, int(length) if length.isdecimal() else None
                self._validator = tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
            else:
                raise Unavailable(f"HTTP {response.status_code} {response.reason}")
            self._receive(response, saved, total, progress)

    def _receive(self, response: requests.Response, saved: int, total: int | None, progress: Progress) -> None:
        check_cancelled()
        self._check_size(total or 0)
        with self._partial.open("ab" if saved else "wb") as file:
            for chunk in self._client.chunks(response):
                saved += file.write(chunk)
                self._check_size(saved)
                self._context.count("bytes_downloaded", len(chunk))
                progress(saved, total)
        if total is not None and saved < total:
            raise IncompleteBody(f"{total} were expected")

    def _check_size(self, size: int) -> None:
        if size > self._downloads.max_size_mb * (1 << 20):
            self._partial.unlink(missing_ok=True)
            raise Unavailable(f"it is over {self._downloads.max_size_mb:g} MB (downloads.max_size_mb)")
