"""Reading a summary file that this or an earlier release wrote."""

import functools
import json
import re
from pathlib import Path

import msgspec

from doit_cross.model.errors import UsageError
from doit_cross.model.results import Summary

_REMEDY = "name a file that --summary wrote"


def read_summary(path: Path) -> Summary:
    try:
        content = json.loads(path.read_bytes())  # only the standard library can read a name that is not UTF-8
        if not isinstance(content, dict) or not {"format", "tests"} <= content.keys():
            raise UsageError(f"{path} is not a summary", _REMEDY)
        if content["format"] != Summary().format:
            raise UsageError(f"{path} has the unknown format {content['format']}", "upgrade doit-cross")
        summary = msgspec.convert(content, Summary)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", _REMEDY) from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is damaged, or is not a summary: {error}", _REMEDY) from None
    shard = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", summary.shard)
    if summary.shard and not (shard and 1 <= int(shard[1]) <= int(shard[2])):
        raise UsageError(f"{path} is damaged: its shard is {summary.shard}", _REMEDY)
    return summary


@functools.cache
def read_timings(path: Path) -> dict[str, dict[str, float]]:
    """Return the longest time of each test on each variant. The file is read once, so that the shards hold still."""
    times: dict[str, dict[str, float]] = {}
    for test in read_summary(path).tests:
        if test.status != "not_run":
            of_variants = times.setdefault(test.name, {})
            of_variants[test.variant] = max(test.seconds, of_variants.get(test.variant, 0.0))
    return times
