"""The location of the agent's source, and the name of its program on a device."""

import hashlib
from pathlib import Path

SOURCE_FOLDER = Path(__file__).parents[1] / "agent"

_SOURCE = b"".join(path.read_bytes() for path in sorted(SOURCE_FOLDER.glob("*.[ch]")))
AGENT_PREFIX = "agent-"
AGENT_NAME = f"{AGENT_PREFIX}{hashlib.sha256(_SOURCE).hexdigest()[:16]}"
"""The name does not depend on the compiler, so one agent serves every variant and can be started without a build."""
