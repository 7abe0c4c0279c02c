"""Jobs, variants and shards as a CI system's matrix."""

import json
import re
import shlex
from collections.abc import Sequence

from msgspec import Struct

from doit_cross.model.errors import UsageError, did_you_mean

FORMATS = ("github", "azure")
_ARCHIVES = "build/archives"
_MOST_GITHUB_JOBS = 256
_LONGEST_ID = 90  # Azure takes 100 characters


class MatrixEntry(Struct, frozen=True):
    """One job, narrowed to one variant."""

    job: str
    variant: str
    """Empty for a job without variants."""
    flags: tuple[str, ...]
    shards: int
    stage: int = 1
    needs: tuple[str, ...] = ()
    runner: str = ""
    archive: str = ""
    """The name of the archive that it packs, or takes its build from."""


def ci_matrix(entries: Sequence[MatrixEntry], format: str) -> str:
    """Return the matrix as one line of JSON. Every value is text, as Azure requires."""
    format = format or FORMATS[0]
    if format not in FORMATS:
        raise UsageError(f"ci_matrix has no format {format}", did_you_mean(format, FORMATS))
    items: dict[str, dict[str, str]] = {}
    for entry in entries:
        for index in range(1, entry.shards + 1):
            shard = f"{index}/{entry.shards}"
            is_sliced = entry.shards > 1
            name = " ".join(filter(None, (entry.job, entry.variant, shard if is_sliced else "")))
            args = [entry.job, *entry.flags]
            if entry.archive:
                args.append(f"--archive={_ARCHIVES}/{entry.archive}")
            if is_sliced:
                args.append(f"--shard={shard}")
            key = _identifier(name, items)
            items[key] = {
                "id": key,
                "name": name,
                "job": entry.job,
                "variant": entry.variant,
                "shard": shard,
                "args": shlex.join(args),
                "stage": str(entry.stage),
                "needs": ",".join(entry.needs),
                "runner": entry.runner,
                "archive": entry.archive,
            }
    if not items:
        raise UsageError("ci_matrix has no job to print", "add a [jobs.NAME] table to doit-cross.toml")
    if format == "github" and len(items) > _MOST_GITHUB_JOBS:
        problem = f"the matrix has {len(items)} jobs, and GitHub Actions takes {_MOST_GITHUB_JOBS}"
        raise UsageError(problem, "use fewer shards, or name fewer jobs in ci.jobs")
    return json.dumps({"include": list(items.values())} if format == "github" else items, separators=(",", ":"))


def _identifier(name: str, taken: dict[str, dict[str, str]]) -> str:
    """Return a unique name for Azure's matrix, cache keys and artifacts: a letter, then letters, digits and `_`."""
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name)[:_LONGEST_ID]
    key = plain = plain if plain[:1].isalpha() else f"job_{plain}"
    number = 1
    while key.lower() in map(str.lower, taken):
        number += 1
        key = f"{plain}_{number}"
    return key
