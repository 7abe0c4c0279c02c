"""Turns verbs and jobs into a plan of steps."""

import functools
import itertools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.api import Plugin, Unsupported
from doit_cross.config.plugins import gives_way, installed_plugins
from doit_cross.config.project import Project
from doit_cross.config.resolved import Build, Suite
from doit_cross.model.errors import CrossError, Unconfigured, UsageError
from doit_cross.model.options import Options
from doit_cross.model.variant import Variant
from doit_cross.plan.builds import Builds
from doit_cross.plan.graph import Graph
from doit_cross.plan.pipeline import EXTRACT, PACK, PACKAGING, Pipeline
from doit_cross.plan.requests import Request, Requests
from doit_cross.plan.sources import Sources, prepared_paths
from doit_cross.plan.variants import parse_variant
from doit_cross.plan.verbs import CHECKS, QUERIES, STAGES, Goal, known_verbs
from doit_cross.state.machine import ThisMachine
from doit_cross.steps.base import Step
from doit_cross.steps.conditional import ConditionalStep
from doit_cross.system.files import display_path

_VERB_OF_STAGE = {"cmake": "cmake_arm", "ninja": "build", "push": "push", "run": "test_arm", "publish": "publish"}
_VERB_OF_ROLE = {"release": "publish", "consumer": "test_package"}
_STAGE_OF_GOAL: dict[Goal, str] = {goal: stage for stage, goal in STAGES.items()} | {"generate": "gen_code"}
_FOR_DEBUG = ("debug:exec", "debug:test_arm")
"""The names by which `debug` reaches our verbs when a user's task hides them."""
_UPLOAD, _STYLE = "upload:dist", "style:check"


class Plan(Struct, kw_only=True):
    """The steps, builds and test suites that a run needs."""

    steps: dict[str, Step] = {}
    final_steps: dict[str, list[str]] = {}
    """For each verb or job, the steps and other tasks that complete it."""
    unsupported: dict[str, str] = {}
    """The steps that a matrix leaves out, each with the reason."""
    builds: list[Build] = []
    suites: list[Suite] = []
    requests: list[Request] = []
    programs: dict[Request, Suite] = {}
    """The programs that users' tasks run. The plan only builds them."""
    has_packages: bool = False
    problems: list[CrossError] = []
    """The errors that a lenient plan recorded instead of raising."""


class Planner:
    """The entry point of planning. It makes a `Plan` from the configuration, flags and plugins."""

    def __init__(
        self, project: Project, options: Options, machine: ThisMachine, user_tasks: Collection[str] = ()
    ) -> None:
        self.project, self.options, self.machine, self.user_tasks = project, options, machine, user_tasks
        self.verbs = known_verbs(project.settings)
        self.requests = Requests(project.settings, self.verbs, options, user_tasks)
        self.builds = Builds(project, options, machine)

    def can_plan(self, verb: str) -> bool:
        return verb in self.verbs or verb in self.project.settings.jobs or self._stage_request(verb) is not None

    def configured_verbs(self) -> list[str]:
        """Return the verbs that together cover everything this project is configured to do."""
        settings = self.project.settings
        of_plugins = [name for name, verb in self.verbs.items() if verb.feature in settings.plugins]
        verbs = (name for name in (*settings.verbs, *of_plugins) if not self.lacks_program(name))
        return list(dict.fromkeys(["test_arm", "publish", *verbs, *settings.jobs]))

    def lacks_program(self, verb: str) -> bool:
        return any(request.verb.goal == "run" and not request.program for request in self.requests.of(verb)[0])

    def requests_of_run(self, names: Iterable[str]) -> list[Request]:
        """Return the requests by which a command line chooses variants. Those of users' tasks come first."""
        of_tasks: list[Request] = []
        of_verbs: list[Request] = []
        names_a_task = False
        for name in names:
            if ":" in name and (variant := parse_variant(name.rpartition(":")[2], self.project.features())):
                of_tasks.append(replace(self.requests.of_task(name), variants=(variant,)))
            elif name not in self.user_tasks and (name in self.verbs or name in self.project.settings.jobs):
                of_tasks += self.requests.of_tasks_in(name)
                of_verbs += (request for request in self.requests.of(name)[0] if request.verb.has_variants)
            elif name in self.user_tasks or name not in CHECKS | QUERIES:
                names_a_task = True
        options = self.options
        has_flags = options.arm_os or options.arm_abi or options.arm_lang or options.devices
        # A task follows the verbs beside it, unless those are for this host alone and so leave the flags unused.
        follows_verbs = any(request.verb.system != "host" or not has_flags for request in of_verbs)
        if not (of_tasks or of_verbs) or (names_a_task and not follows_verbs):
            of_tasks.append(self.requests.of_task(""))
        return [*of_tasks, *of_verbs]

    def program_request(self, task: str, variant: Variant, program: str, of_run: Sequence[Request]) -> Request:
        """Return the request to build a task's program. It gets the devices that the run gives this variant."""
        fitting = [request for request in of_run if variant in request.variants]
        own = [request for request in fitting if request.name in (task, task.partition(":")[0])]
        if len({request.devices for request in own}) > 1:
            raise UsageError(f"{task} is asked for on several devices, but runs only once", "run them one by one")
        request = own[0] if own else self.requests.of_task(task)
        if not own and (fitting or variant.is_host):
            request = replace(request, devices=fitting[0].devices if fitting else ("local",))
        return replace(request, name=task, variants=(variant,), program=program)

    def plan(self, names: Iterable[str], *, programs: Iterable[Request] = (), lenient: bool = False) -> Plan:
        """Plan verbs, jobs, STAGE:VARIANT steps and tasks' programs. A lenient plan records errors and continues."""
        asked: dict[str, tuple[list[Request], list[str]]] = {}
        for verb in names:
            stage = self._stage_request(verb)
            asked[verb] = ([stage], []) if stage else self.requests.of(verb)
        packs = any(request.verb.goal == "pack" for requests, _ in asked.values() for request in requests)
        builder = _PlanBuilder(self, lenient, None if packs else self.options.archive)
        for verb, (requests, other_tasks) in asked.items():
            builder.ask(verb, requests, other_tasks)
        for request in programs:
            builder.ask_program(request)
        return builder.finish()

    def _stage_request(self, verb: str) -> Request | None:
        stage, _, name = verb.partition(":")
        if verb in _FOR_DEBUG:
            return self.requests.of_built_in(name)
        if "@" in name and stage in ("cmake", "ninja", "push", "run", "unpack", "load"):
            name = name.partition("@")[0]  # the plan shows whether that is this run's preset
        if stage in ("unpack", "load") and (variant := parse_variant(name, self.project.features())):
            return self.requests.for_variant("test_package", variant)
        if stage not in STAGES:
            return None
        if variant := parse_variant(name, self.project.features()):
            return self.requests.for_variant(_VERB_OF_STAGE[stage], variant)
        name, _, role = name.rpartition("-")
        variant = parse_variant(name, self.project.features()) if role in _VERB_OF_ROLE else None
        return self.requests.for_variant(_VERB_OF_ROLE[role], variant) if variant else None


class _PlanBuilder:
    """The state of a plan while it is built: one pipeline for each variant, and their shared graph."""

    def __init__(self, planner: Planner, lenient: bool, built: Path | None) -> None:
        """`built` is the archive from which the tests take their builds, if any."""
        self._planner, self._lenient, self._built = planner, lenient, built
        self._plan, self._graph = Plan(), Graph()
        self._pipelines: dict[Variant, Pipeline] = {}
        self._asked: dict[str, list[Request]] = {}
        self._packages: dict[str, list[str]] = {}
        self._programs: list[Request] = []

    def ask(self, verb: str, requests: Sequence[Request], other_tasks: Sequence[str]) -> None:
        self._asked[verb], self._plan.final_steps[verb] = list(requests), list(other_tasks)
        for request in requests:
            if request.verb.goal == "run" and not request.program:
                self._refuse(UsageError(f"{request.name} needs to be told what to run", "add --program=TARGET"))
            feature = request.verb.feature
            if gives_way(feature) and not self._planner.project.is_plugin(feature):
                problem = f"{request.name} needs the plugin {feature}, which your feature of that name hides"
                self._refuse(UsageError(problem, f"give features.{feature} another name"))
        building = [request for request in requests if request.verb.has_variants]
        refusals = [self._join(request, variant) for request in building for variant in request.variants]
        of_tasks = self._planner.requests.of_tasks_in(verb)
        if building and not refusals and not any(request.variants for request in of_tasks):
            self._refuse(UsageError(f"the flags leave {verb} no variant", f"see its variants: doit {verb} --dry-run"))
        elif refusals and all(refusals):
            self._refuse(UsageError("; ".join(dict.fromkeys(refusals))))

    def ask_program(self, request: Request) -> None:
        self._programs.append(request)
        if refusal := self._join(request, request.variants[0]):
            self._refuse(UsageError(refusal, f"give {request.name} one of doit_cross.variants()"))

    def finish(self) -> Plan:
        plan, planner = self._plan, self._planner
        if self._requests("upload") and (shard := planner.options.shard) and shard[1] > 1:
            problem = "upload cannot run in a shard, which does not know whether the other shards' tests passed"
            self._refuse(UsageError(problem, "upload from a later job, without --shard"))
        if self._requests("upload") and planner.options.packages:
            if planner.options.baseline:  # going on would send what was to be checked first
                raise UsageError("--packages cannot go with --baseline", "give --baseline to the run that packs them")
            if packing := self._requests(*PACKAGING):
                problem = f"--packages sends packages that exist already, but {packing[0].name} would make new ones"
                self._refuse(UsageError(problem, "leave out one of the two"))
        elif self._requests("upload") and not self._requests("publish", "package"):
            self.ask("publish", *planner.requests.of("publish"))
        takes_arguments = self._requests("test", "push", "run", "publish")
        if planner.options.arguments and (self._asked or self._programs) and not takes_arguments:
            self._refuse(UsageError("no verb here takes arguments after --", "they are for tests, exec and bench"))
        self._check_archive()
        self._add_pipelines()
        self._add_archive_step()
        self._add_packages()
        for verb, requests in self._asked.items():
            plan.final_steps[verb] += [name for request in requests for name in self._final_steps(request)]
        self._add_finishing_steps()
        self._add_last_steps()
        plan.steps, plan.has_packages = self._graph.steps, bool(self._requests(*PACKAGING))
        for name in self._asked:
            is_planned = any(each == name or each.startswith(f"{name}@") for each in plan.steps)
            if ":" in name and not (is_planned or name in _FOR_DEBUG or plan.problems or plan.unsupported):
                self._refuse(UsageError(f"this configuration has no step {name}", "doit list --all names the steps"))
        plan.final_steps = {
            verb: list(dict.fromkeys(final_steps))
            for verb, final_steps in plan.final_steps.items()
            if verb not in plan.steps
        }
        plan.requests = [request for asked in self._asked.values() for request in asked]
        plan.builds = [pipeline.build for pipeline in self._pipelines.values()]
        plan.suites = [suite for pipeline in self._pipelines.values() for suite in pipeline.suites]
        for request in self._programs:
            if pipeline := self._pipelines.get(request.variants[0]):
                plan.programs[request] = pipeline.suite(request)
        return plan

    def _refuse(self, error: CrossError) -> None:
        if not self._lenient:
            raise error
        self._plan.problems.append(error)

    def _requests(self, *goals: Goal) -> list[Request]:
        return [request for asked in self._asked.values() for request in asked if request.verb.goal in goals]

    def _join(self, request: Request, variant: Variant) -> str:
        """Add the request to the variant's pipeline. Return why the variant is unsupported, or an empty string."""
        builds, archive = self._planner.builds, self._built if request.verb.goal in ("push", "test") else None
        try:
            build = builds.from_archive(variant, archive) if archive else builds.of(variant)
        except CrossError as error:
            self._refuse(error)
            return ""
        if isinstance(build, Unsupported):
            stage = _STAGE_OF_GOAL.get(request.verb.goal, request.verb.goal)
            self._plan.unsupported[f"{stage}:{variant.name}"] = f"unsupported: {build.reason}"
            return f"{variant.name} is unsupported: {build.reason}"
        self._pipelines.setdefault(variant, Pipeline(build, self._planner.options)).requests.append(request)
        return ""

    def _add_pipelines(self) -> None:
        sources = Sources(self._planner.project, self._planner.machine, self._graph)
        compiling = sum(pipeline.compiles for pipeline in self._pipelines.values())
        folders: dict[Path, str] = {}
        pulled_by: dict[Path, str] = {}
        for variant, pipeline in list(self._pipelines.items()):
            folder, pipeline.has_other_packages = pipeline.build.folder, bool(self._requests("package"))
            try:
                with self._planner.builds.tolerate_in_dry_run():
                    pipeline.check_testable()
                if not self._planner.machine.placeholders:
                    pipeline.check_host()
                if any(request.verb.goal in PACKAGING for request in pipeline.requests):
                    pipeline.choice = self._planner.builds.choice(pipeline.build)
                if self._built and pipeline.suites:
                    pipeline.add_tests_from_archive(self._graph)
                else:
                    pipeline.add_steps(self._graph, sources, compiling, pulled_by, is_alone=len(self._pipelines) == 1)
            except CrossError as error:
                self._refuse(error)
                del self._pipelines[variant]
            is_configured = f"cmake:{pipeline.build.name}" in self._graph.steps
            if is_configured and folders.setdefault(folder, variant.name) != variant.name:
                place = display_path(folder, pipeline.build.root)
                problem = f"{folders[folder]} and {variant.name} would both build in {place}"
                self._refuse(UsageError(problem, "put {variant} in cmake.build_dir, or run them one by one"))

    def _check_archive(self) -> None:
        if self._requests("pack") and not self._planner.options.archive:
            self._refuse(UsageError("pack_tests needs to be told what to write", "add --archive=FILE"))
        tests = self._requests("push", "test") if self._built else []
        building = self._requests("fetch", "generate", "configure", "build", "run", *PACKAGING) + self._programs
        if tests and building:
            problem = f"with --archive, {tests[0].name} builds nothing, so it cannot go with {building[0].name}"
            raise UsageError(problem, "run them one by one")

    def _add_archive_step(self) -> None:
        archive = self._planner.options.archive
        packing = {
            each: asked for each in self._pipelines.values() for asked in each.requests if asked.verb.goal == "pack"
        }
        testing = [each for each in self._pipelines.values() if self._built and each.suites]
        if not (packing or testing):
            return
        from doit_cross.steps.archive import ExtractStep, PackStep, Wanted

        archive = archive or Path("<archive>")  # a listing shows the step without the flag
        if testing:
            wanted = tuple(Wanted(each.suites[0], each.targets) for each in testing)
            self._graph.add(ExtractStep(name=EXTRACT, archive=archive, wanted=wanted))
            return
        wanted = tuple(
            Wanted(each.suite(asked), each.targets, prepared_paths(each.build)) for each, asked in packing.items()
        )
        after = tuple(f"ninja:{each.build.name}" for each in packing)
        unsupported = {
            variant.name: build.reason
            for request in self._requests("pack")
            for variant in request.variants
            if f"pack:{variant.name}" in self._plan.unsupported
            and isinstance(build := self._planner.builds.of(variant), Unsupported)
        }
        self._graph.add(PackStep(name=PACK, after=after, archive=archive, wanted=wanted, unsupported=unsupported))

    def _add_packages(self) -> None:
        """Add the plugins' package steps. Variants with the same settings for a plugin are packed together."""
        builds = self._planner.builds
        groups: dict[tuple[str, str], list[Pipeline]] = {}
        for pipeline in self._pipelines.values():
            for name in dict.fromkeys(each.verb.feature for each in pipeline.requests if each.verb.goal == "package"):
                groups.setdefault((name, repr(builds.plugin(name, pipeline.build))), []).append(pipeline)
        for (name, _), packed in groups.items():
            compiled = {each.build.name: [f"ninja:{each.build.name}"] for each in packed}
            try:
                with builds.tolerate_in_dry_run():
                    self._add_package(packed, name)
            except CrossError as error:
                self._refuse(error)
            else:  # a dry run that has nothing to pack still shows the builds
                self._packages = compiled | self._packages

    def _add_package(self, packed: list[Pipeline], name: str) -> None:
        from doit_cross.steps.publish import PluginPackageStep

        builds = self._planner.builds
        choices = tuple(pipeline.choice for pipeline in packed if pipeline.choice)
        own = [pipeline.build for pipeline in packed]
        releases = {choice.own.name: choice.release for choice in choices}
        every = (*own, *releases.values())
        plugins = {build.name: builds.plugin(name, build) for build in every}
        targets = {build.name: builds.target(build) for build in every}
        probed = builds.probed(plugins[own[0].name])
        compiled = tuple(f"ninja:{build.name}" for build in every)

        def steps_for(released: frozenset[str]) -> list[Step]:
            chosen = tuple(releases[build.name] if build.name in released else build for build in own)
            return [
                PluginPackageStep(name=action.name, after=(*compiled, *action.after), action=action, all_builds=chosen)
                for action in plugins[chosen[0].name].package([targets[build.name] for build in chosen], probed)
            ]

        def step_for(position: int, released: frozenset[str]) -> Step:
            return steps_for(released)[position]

        if not (steps := steps_for(frozenset())):
            plugin = type(plugins[own[0].name]).__name__
            raise Unconfigured(f"the plugin {plugin} has nothing to pack", "check its section")
        for position, step in enumerate(steps):
            later = functools.partial(step_for, position)
            conditional = ConditionalStep(name=step.name, after=step.after, choices=choices, step_for=later)
            self._graph.add(conditional if choices else step)
            for build in own:
                self._packages.setdefault(build.name, []).append(step.name)

    def _final_steps(self, request: Request) -> list[str]:
        if request.verb.goal in ("upload", "style"):
            return [_UPLOAD if request.verb.goal == "upload" else _STYLE]
        pipelines = [self._pipelines[variant] for variant in request.variants if variant in self._pipelines]
        if request.verb.goal == "package":
            return [name for pipeline in pipelines for name in self._packages.get(pipeline.build.name, ())]
        steps = [name for pipeline in pipelines for name in pipeline.final_steps(request)]
        if request.verb.tries_package and self._packages:
            from doit_cross.plan.package_loading import add_load_steps

            for pipeline in self._pipelines.values():
                if packers := self._packages.get(pipeline.build.name):
                    steps.append(add_load_steps(self._graph, pipeline, packers, request, self._planner.options))
        return steps

    def _add_finishing_steps(self) -> None:
        """Add `exec`, and the plugins' `finish` hooks. A program runs after all other steps, and so runs alone."""
        builds = self._planner.builds
        asked = ((verb, request) for verb, requests in self._asked.items() for request in requests)
        for verb, request in sorted(asked, key=lambda each: each[1].verb.goal == "run"):
            pipelines = [self._pipelines[variant] for variant in request.variants if variant in self._pipelines]
            feature, runs = request.verb.feature, request.verb.goal == "run"
            if not pipelines or not (
                runs or (request.verb.goal == "test" and feature and feature in installed_plugins())
            ):
                continue
            plugin = builds.plugin(feature, pipelines[0].build) if feature else None
            if plugin and not runs and type(plugin).finish is Plugin.finish:
                continue
            from doit_cross.steps.finish import ExecStep, FinishStep

            names = (f"finish:{request.name}{f'.{number}' * (number > 1)}" for number in itertools.count(1))
            name = next(name for name in names if name not in self._graph.steps)
            after = tuple(self._graph.steps) if runs else tuple(each.starting_step(request) for each in pipelines)
            suites = tuple(each.suite(request) for each in pipelines)
            if plugin:
                targets = tuple(builds.target(each.build) for each in pipelines)
                hook = functools.partial(plugin.finish, targets, builds.probed(plugin))
                self._graph.add(FinishStep(name=name, after=after, suites=suites, hook=hook))
            else:
                self._graph.add(ExecStep(name=name, after=after, suites=suites))
            self._plan.final_steps[verb].append(name)

    def _add_last_steps(self) -> None:
        project, machine = self._planner.project, self._planner.machine
        if self._requests("style"):
            from doit_cross.steps.style import StyleStep

            self._graph.add(StyleStep(name=_STYLE, style=project.filled(machine, "style").style))
        if self._requests("upload"):
            from doit_cross.steps.upload import UploadStep

            # The upload runs last, so that nothing is uploaded if a test or an audit failed.
            upload = project.filled(machine, "upload").upload
            after, packages = tuple(self._graph.steps), self._planner.options.packages
            self._graph.add(UploadStep(name=_UPLOAD, after=after, upload=upload, packages=packages))
