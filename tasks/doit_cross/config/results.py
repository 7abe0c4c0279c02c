"""The passes that a team shares."""

from doit_cross.config.section import Section

_SCHEMES = ("http", "https", "redis", "rediss")


class Results(Section, frozen=True, kw_only=True):
    """Sharing passes between machines."""

    remote: str = ""
    """Where passes are shared: a folder, `http(s)://` for any server with GET and PUT, or `redis(s)://`."""
    write: bool = False
    """Whether to add this machine's results to it. Whoever may write is trusted by everyone who reads."""
    timeout: float = 5
    """The seconds to wait for the store before going on without it."""

    def __post_init__(self) -> None:
        scheme, mark, _ = self.remote.partition("://")
        if mark and scheme not in _SCHEMES:
            raise ValueError(f"remote cannot begin with {scheme}://: give a folder, or a URL of {', '.join(_SCHEMES)}")
        if self.timeout <= 0:
            raise ValueError("timeout must be more than 0")
