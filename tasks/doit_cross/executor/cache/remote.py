"""The stores through which a team shares passes: a folder, an HTTP cache or Redis. Each maps keys to bytes."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Protocol, TypeVar

from doit_cross.model.errors import Unavailable
from doit_cross.system.files import resolve, write_atomically
from doit_cross.system.trimming import is_due, trim

LARGEST_VALUE = 4 << 20
_CONNECTIONS = 32
_MOST_FOLDER_BYTES = 1e9
_REDIS_EXPIRY_SECONDS = 30 * 24 * 3600
T = TypeVar("T")
U = TypeVar("U")


class Remote(Protocol):
    def get(self, keys: Sequence[str]) -> list[bytes]:
        """Return the value of each key, or no bytes where it has none."""

    def put(self, values: Mapping[str, bytes]) -> None: ...


def open_remote(address: str, root: Path, timeout: float) -> Remote:
    if address.startswith(("http://", "https://")):
        return _Http(address, timeout)
    return _Redis(address, timeout) if "://" in address else _Folder(resolve(root, address))


def in_threads(function: Callable[[T], U], items: Sequence[T], timeout: float | None = None) -> list[U]:
    """Unlike an executor's, these threads do not keep the program from ending when a server never answers."""
    with ThreadPool(min(len(items), _CONNECTIONS) or 1) as pool:
        return pool.map_async(function, items, chunksize=1).get(timeout)


class _Folder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "doit-cross-passes"  # only what is in here is ours to trim

    def get(self, keys: Sequence[str]) -> list[bytes]:
        return in_threads(self._read, keys)

    def put(self, values: Mapping[str, bytes]) -> None:
        in_threads(lambda key: write_atomically(self._folder / key, values[key]), list(values))
        if is_due(self._folder):
            trim(self._folder.iterdir(), _MOST_FOLDER_BYTES)

    def _read(self, key: str) -> bytes:
        with contextlib.suppress(FileNotFoundError), (self._folder / key).open("rb") as file:
            return file.read(LARGEST_VALUE + 1)
        return b""


class _Http:
    def __init__(self, address: str, timeout: float) -> None:
        from requests.adapters import HTTPAdapter

        from doit_cross.fetching.http_client import HttpClient

        self._base, self._mark, self._query = address.partition("?")
        self._client, self._timeout = HttpClient(0, 0, timeout), timeout
        self._client.mount(f"{address.partition(':')[0]}://", HTTPAdapter(pool_maxsize=_CONNECTIONS))

    def get(self, keys: Sequence[str]) -> list[bytes]:
        return in_threads(lambda key: self._request("GET", key, None), keys)

    def put(self, values: Mapping[str, bytes]) -> None:
        in_threads(lambda key: self._request("PUT", key, values[key]), list(values))

    def _request(self, method: str, key: str, body: bytes | None) -> bytes:
        from doit_cross.fetching.http_client import REQUEST_ERRORS

        url, is_read = f"{self._base.rstrip('/')}/{key}{self._mark}{self._query}", body is None
        try:
            with self._client.request(
                method, url, data=body, timeout=self._timeout, stream=True, allow_redirects=is_read
            ) as response:
                if is_read and response.status_code == 404:
                    return b""
                if response.status_code >= 300:
                    raise Unavailable(f"it answered {method} with {response.status_code} {response.reason}")
                return bytes(response.raw.read(LARGEST_VALUE + 1))
        except REQUEST_ERRORS as error:
            raise Unavailable(self._client.cause_of(error)) from None


class _Redis:
    def __init__(self, address: str, timeout: float) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._client = redis.Redis.from_url(address, socket_timeout=timeout, retry=Retry(NoBackoff(), 0))

    def get(self, keys: Sequence[str]) -> list[bytes]:
        pipeline = self._client.pipeline(transaction=False)
        for key in keys:
            pipeline.getrange(f"doit-cross:{key}", 0, LARGEST_VALUE)
        return list(pipeline.execute())

    def put(self, values: Mapping[str, bytes]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for key, value in values.items():
            pipeline.set(f"doit-cross:{key}", value, ex=_REDIS_EXPIRY_SECONDS)
        pipeline.execute()
