"""Splits jobs into the entries of a CI matrix."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from doit_cross.api import Unsupported
from doit_cross.ci.matrix import MatrixEntry
from doit_cross.model.errors import UsageError, did_you_mean
from doit_cross.model.variant import Variant
from doit_cross.plan.planner import Planner

_DOITS_COMMANDS = ("run", "list", "info", "clean", "forget", "ignore", "help", "dumpdb", "strace", "reset-dep")


def ci_entries(planner: Planner, verbs: Sequence[str]) -> Iterator[MatrixEntry]:
    """Yield the entries of these jobs, or else of the configured ones and those that they need."""
    settings, wanted = planner.project.settings, planner.options.stage
    stages = _stages(planner, verbs or settings.ci.jobs or settings.jobs or ["test_arm"])
    names = [name for name in stages if name in verbs or not verbs]
    if wanted:
        last = max(names, key=stages.__getitem__)
        if stages[last] > wanted[1]:
            problem = f"the job {last} is in stage {stages[last]}, and so would never run in {wanted[1]}"
            raise UsageError(problem, "add a stage to the pipeline, or leave the job out of ci.jobs")
        names = [name for name in names if stages[name] == wanted[0]]
        if not names:
            raise UsageError(f"no job is in stage {wanted[0]}", "a job's stage follows those of the jobs in its needs")
    for name in names:
        job = settings.jobs.get(name)
        for entry in _entries_of(planner, name):
            yield replace(entry, stage=stages[name], needs=job.needs, runner=job.runner) if job else entry


def _stages(planner: Planner, names: Iterable[str]) -> dict[str, int]:
    """Return the stage of these jobs and of all that they need. A job that needs none is in stage 1."""
    jobs, stages = planner.project.settings.jobs, dict[str, int]()

    def stage_of(name: str, within: tuple[str, ...]) -> int:
        if name not in jobs and name not in planner.verbs:
            needed_by = f", which {within[-1]} needs" if within else ""
            raise UsageError(f"there is no job {name}{needed_by}", did_you_mean(name, jobs))
        if name in _DOITS_COMMANDS:
            raise UsageError(f"`doit {name}` is doit's own command, and would not run the job", "rename the job")
        if name in within:
            raise UsageError(f"jobs need each other: {' > '.join((*within, name))}", "remove the dependency cycle")
        if name not in stages:
            needs = jobs[name].needs if name in jobs else ()
            stages[name] = 1 + max((stage_of(each, (*within, name)) for each in needs), default=0)
        return stages[name]

    for name in names:
        stage_of(name, ())
    return stages


def _entries_of(planner: Planner, name: str) -> Iterator[MatrixEntry]:
    job = planner.project.settings.jobs.get(name)
    requests, _ = planner.requests.of(name)
    building = [request for request in requests if request.verb.has_variants]
    # A package may span variants, and an upload must wait for every test, so such a job stays whole.
    if not building or any(request.verb.goal in ("package", "upload") for request in requests):
        yield MatrixEntry(name, "", (), 1)
        return
    building += planner.requests.of_tasks_in(name)
    for variant in dict.fromkeys(variant for request in building for variant in request.variants):
        if isinstance(planner.builds.of(variant), Unsupported):
            continue
        tests = [each.verb.goal == "test" for each in building if variant in each.variants]
        packer = _packer(planner, [name, *(job.needs if job and all(tests) else ())], variant)
        flags = (*_axis_flags(planner), f"--variant={variant.name}")
        shards = job.shards if job and any(tests) else 1
        yield MatrixEntry(name, variant.name, flags, shards, archive=packer and f"{packer}.{variant.name}.zip")


def _packer(planner: Planner, jobs: Iterable[str], variant: Variant) -> str:
    """Return the first of these jobs that packs a variant's tests, or an empty string."""
    for name in jobs:
        if any(each.verb.goal == "pack" and variant in each.variants for each in planner.requests.of(name)[0]):
            return name
    return ""


def _axis_flags(planner: Planner) -> list[str]:
    options = planner.options
    given = {
        "arm_os": options.arm_os,
        "arm_abi": options.arm_abi,
        "arm_lang": options.arm_lang,
        "with": options.features,
    }
    return [f"--{name}={','.join(values)}" for name, values in given.items() if values]
