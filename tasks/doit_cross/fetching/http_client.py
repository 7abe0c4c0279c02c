"""The HTTP client of downloads and uploads. It imports requests, so import it only where it is used."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import requests
import urllib3
from requests.adapters import HTTPAdapter

from doit_cross.system.processes import check_cancelled
from doit_cross.system.retries import TRANSIENT_STATUSES, wait_before_retry

REQUEST_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, ValueError)
"""What a request may raise. A ValueError means a malformed URL."""
_CHUNK = 1 << 16
T = TypeVar("T")


class IncompleteBody(Exception):
    """A response began, but its body could not be read to the end."""


class _Retry(urllib3.Retry):
    """urllib3's retries, with our own waits."""

    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        retry_after = None
        with contextlib.suppress(urllib3.exceptions.InvalidHeader):
            retry_after = self.get_retry_after(response) if response else None
        wait_before_retry(self.backoff_factor, len(self.history), retry_after)


class HttpClient(requests.Session):
    """A session that repeats a request after a transient error."""

    def __init__(self, retries: int, backoff: float, timeout: float) -> None:
        super().__init__()
        self._retries, self._backoff, self._timeout = retries, backoff, timeout
        self.headers["Accept-Encoding"] = "identity"
        retry = _Retry(
            total=retries,
            other=0,  # a bad certificate stays bad
            backoff_factor=backoff,
            status_forcelist=TRANSIENT_STATUSES,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry))

    def chunks(self, response: requests.Response) -> Iterator[bytes]:
        """Yield the body undecoded, because servers label a .tar.gz as gzip-encoded."""
        try:
            for chunk in response.raw.stream(_CHUNK, decode_content=False):
                check_cancelled()
                yield chunk
        except urllib3.exceptions.HTTPError as error:
            raise IncompleteBody(self.cause_of(error)) from None

    def retry_incomplete(self, attempt: Callable[[], T], bytes_saved: Callable[[], int] = lambda: 0) -> T:
        """Call `attempt` again after an `IncompleteBody`, which comes too late for urllib3 to retry.

        An attempt that saved more bytes uses up no retry, so that a large file arrives even over a bad connection.
        """
        furthest, failures = bytes_saved(), 0
        while True:
            try:
                return attempt()
            except IncompleteBody:
                failures = 0 if bytes_saved() > furthest else failures + 1
                furthest = max(furthest, bytes_saved())
                if failures > self._retries:
                    raise
            wait_before_retry(self._backoff, failures)

    def cause_of(self, error: BaseException) -> str:
        """Describe the innermost cause of an error. The outer ones repeat the URL, with any credentials in it."""
        through = " (through the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
        while inner := error.__cause__ or error.__context__:
            error = inner
        if isinstance(error, TimeoutError):
            return f"no answer in {self._timeout:g} s{through}"
        if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
            return f"{error.strerror or error}{through}"
        return "the URL is malformed" if isinstance(error, ValueError) else f"{type(error).__name__}{through}"
