"""Keeping credentials out of logs and reports."""

import functools
import json
import os
import re
from collections.abc import Mapping

MASK = "***"
_SECRET_NAME = re.compile(
    r"(TOKEN(?!I[SZ]|S)|(API|ACCESS|AUTH)_?TOKENS|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY)"
    r"(?!.*_(FILE|PATH|DIR|COUNT|LEN|LENGTH|LIMIT|SIZE|TIMEOUT|TTL)$)",
    re.I,
)
_OF_A_LANGUAGE_MODEL = re.compile(r"(^|_)(MAX|MIN|NUM|BOS|EOS|PAD|UNK|SEP|STOP)_(NEW_)?TOKEN", re.I)
# Too loose for a project's own names, such as FUSE_PASS or SORT_KEY.
_SECRET_VARIABLE = re.compile(r"((?<!CACHE)_KEY|_PASS|_PWD|_PAT|_AUTH|SSHPASS)$", re.I)
_URL_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")
_URL_QUERY = re.compile(r"([?&][\w-]*(?:token|sig|signature|key|secret|password|credential|auth)=)[^&\s'\"]+", re.I)
_SHORTEST_SECRET = 6  # masking a value such as "1" would garble everything
_SHORTEST_TOKEN = 20
_configured: set[str] = set()
_with_urls: set[str] = set()


def learn_secrets(named: Mapping[str, str]) -> None:
    """From now on, mask those of these defines or variables whose names say that they are secret."""
    _with_urls.update(value for value in named.values() if "://" in value)
    if new := {value for name, value in named.items() if _is_secret_name(name)} - _configured:
        _configured.update(new)
        _secret_pattern.cache_clear()


def is_secret_variable(name: str) -> bool:
    return _is_secret_name(name) or bool(_SECRET_VARIABLE.search(name))


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_OF_A_LANGUAGE_MODEL.sub("", name)))


def known_secrets() -> list[str]:
    """Return the values that are masked, longest first."""
    inherited = (value for name, value in os.environ.items() if is_secret_variable(name))
    lines = {line.strip() for value in (*inherited, *_configured) for line in value.splitlines()}
    return sorted((line for line in lines if len(line) >= _SHORTEST_SECRET), key=len, reverse=True)


def known_credentials() -> list[str]:
    """Return the masked parts of the URLs in variables and defines. A user's name alone is none."""
    urls = [value for value in (*os.environ.values(), *_with_urls) if "://" in value]
    users = (
        f"{user}@" for url in urls for user in _URL_USER.findall(url) if ":" in user or len(user) >= _SHORTEST_TOKEN
    )
    return [*users, *(found[0][1:] for url in urls for found in _URL_QUERY.finditer(url))]


@functools.cache
def _secret_pattern() -> re.Pattern[str] | None:
    secrets = known_secrets()
    return re.compile("|".join(re.sub(r"\\+|[^A-Za-z0-9]", _spellings, each) for each in secrets)) if secrets else None


def _spellings(found: re.Match[str]) -> str:
    """Return a pattern for a character as it stands, and as shells, CMake, Make, Ninja, JSON and URLs escape it."""
    character = found[0][0]
    if character == "\\":
        return r"(?:\\|%5[Cc])+?"
    in_url = "".join(f"%{byte:02x}" for byte in os.fsencode(character))
    requoted = r"""|'\\{1,8}''|'"'"'|'\\"'\\"'""" if character == "'" else ""
    return rf"(?:[\\$]{{0,8}}{re.escape(character)}|(?i:{in_url})|{re.escape(json.dumps(character)[1:-1])}{requoted})"


def redact(text: str) -> str:
    """Mask the credentials in URLs, and the values of variables whose names say that they are secret."""
    if pattern := _secret_pattern():
        text = pattern.sub(MASK, text)
    if "://" in text:
        text = _URL_USER.sub(MASK, text)
    return _URL_QUERY.sub(rf"\1{MASK}", text) if "?" in text else text


def redact_bytes(output: bytes) -> bytes:
    return redact(output.decode(errors="surrogateescape")).encode(errors="surrogateescape")
