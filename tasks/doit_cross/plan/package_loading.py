"""Plans the part of `test_package` that tries the plugins' packages of the same run."""

from collections.abc import Sequence

from msgspec.structs import replace

from doit_cross.model.options import Options
from doit_cross.plan.graph import Graph
from doit_cross.plan.pipeline import Pipeline
from doit_cross.plan.requests import Request
from doit_cross.steps.package_test import LoadStep, UnpackStep


def add_load_steps(graph: Graph, pipeline: Pipeline, packers: Sequence[str], request: Request, options: Options) -> str:
    """Add the steps that load one variant's part of what `packers` make, and return the last one's name."""
    build, variant = pipeline.build, pipeline.build.variant
    if variant.is_host:
        request = replace(request, devices=("local",))
    elif not options.devices and variant.os not in {each.os for each in request.variants}:
        request = replace(request, devices=())  # those are configured for another system
    suite, packing = pipeline.suite(request), tuple(packers)
    unpacked = graph.add(UnpackStep(name=f"unpack_packages:{build.name}", after=packing, build=build, packers=packing))
    name = f"load_packages:{build.name}"
    first = graph.steps.get(name)
    if isinstance(first, LoadStep) and first.suite.devices != suite.devices:
        name += "@" + "+".join(suite.devices)
    if name not in graph.steps:
        verbs = {each.name: f"--with={each.verb.feature}" for each in pipeline.requests if each.verb.goal == "package"}
        flags = tuple(flag for flag in suite.flags if flag not in verbs.values())  # each verb brings its own feature
        repeat = replace(suite, flags=(*verbs, *flags)).command_line(suite.devices)
        graph.add(LoadStep(name=name, after=(unpacked,), suite=suite, packers=packing, repeat=repeat))
    return name
