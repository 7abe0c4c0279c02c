"""Plans the steps of one variant."""

from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from doit_cross.cmake.build_type import BuildChoice
from doit_cross.config.generating import GenCode
from doit_cross.config.resolved import Build, Suite
from doit_cross.model.advice import USE_A_DEVICE
from doit_cross.model.errors import Unconfigured, UsageError, did_you_mean
from doit_cross.model.options import Options, Selection
from doit_cross.plan.graph import Graph
from doit_cross.plan.requests import Request
from doit_cross.plan.sources import Sources, prepared_paths
from doit_cross.plan.verbs import Goal
from doit_cross.steps.compile import CompileStep
from doit_cross.steps.conditional import either
from doit_cross.steps.configure import ConfigureStep
from doit_cross.system.files import display_path, is_within, resolve
from doit_cross.system.hosts import host_system

_DEFAULT_DEVICE = {"armlinux": "qemu", "android": "adb", "host": "local"}
_COMPILING: dict[Goal, str] = {
    "build": "build",
    "push": "test",
    "test": "test",
    "pack": "test",
    "run": "build",
    "publish": "publish",
    "package": "publish",
}
"""The goals that compile, each with its name in the `needed_by` key."""
EXTRACT, PACK = "extract:tests", "pack:tests"
"""The steps that read and write a test archive. Each serves all the variants."""
PACKAGING = tuple(goal for goal, kind in _COMPILING.items() if kind == "publish")


class Pipeline:
    """The steps of one variant, from fetch to publish, for all the verbs that request it."""

    def __init__(self, build: Build, options: Options) -> None:
        self.build = build
        self.requests: list[Request] = []
        self.choice: BuildChoice | None = None
        """Set if the variant is packaged, and may need a release build for that."""
        self.has_other_packages = False
        """Whether a plugin packs something in this run, so that `test_package` can do without an archive."""
        self._options = options
        self._final_steps: dict[Goal, list[str]] = {}
        self._package_tests: dict[tuple[str, ...], list[str]] = {}
        """The last steps of `test_package`, for each list of devices."""

    def final_steps(self, request: Request) -> list[str]:
        """Return the last steps of a request. Call `add_steps` first."""
        goal = "build" if request.verb.goal == "run" else request.verb.goal
        if goal == "pack":
            return [PACK]
        if goal in ("push", "test"):
            return [self._suite_step("push" if goal == "push" else "run", self._devices(request))]
        return self._package_tests[self._devices(request)] if request.verb.tries_package else self._final_steps[goal]

    def starting_step(self, request: Request) -> str:
        """Return the step that starts a request's tests."""
        return self._suite_step("push", self._devices(request))

    @property
    def suites(self) -> list[Suite]:
        """The variant's test suites, one for each list of devices."""
        suites: dict[tuple[str, ...], Suite] = {}
        for request in self._requests_for("push", "test"):
            new = self.suite(request)
            old = suites.setdefault(new.devices, new)
            suites[new.devices] = replace(old, selections=tuple(dict.fromkeys((*old.selections, *new.selections))))
        running = {self._devices(request) for request in self._requests_for("test")}
        return [replace(suite, runs=suite.devices in running) for suite in suites.values()]

    @property
    def compiles(self) -> bool:
        return bool(self._requests_for(*_COMPILING))

    def check_testable(self) -> None:
        if self._requests_for("test") and self.build.additions.untestable:
            raise Unconfigured(f"{self.build.name} cannot be tested", self.build.additions.untestable)

    def check_host(self) -> None:
        """Raise if a request needs real hardware, or what only a Linux host has, so that nothing is built in vain."""
        for request in self.requests:
            verb, devices = request.verb, self._devices(request)
            uses_devices = verb.goal in ("push", "test", "run") or verb.tries_package
            if uses_devices and any(device.partition(":")[0] == "qemu" for device in devices):
                if verb.not_on_qemu:
                    raise UsageError(verb.not_on_qemu, f"{USE_A_DEVICE}; or this host, with --arm_os=host")
                host_system.require_linux("qemu", f"{USE_A_DEVICE}; for Android, add --arm_os=android")
            if verb.goal == "run" and verb.feature and "local" in devices:
                host_system.require_linux(f"{request.name} on this host", USE_A_DEVICE)
            if verb.goal in PACKAGING and self.build.variant.is_host:  # the audit reads only ELF
                host_system.require_linux("a package for this host", "choose another variant with --arm_os")

    def add_steps(
        self, graph: Graph, sources: Sources, variants: int, pulled_by: dict[Path, str], *, is_alone: bool
    ) -> None:
        """Add the steps that the requests need to the graph."""
        build, goals = self.build, {request.verb.goal for request in self.requests}
        self._final_steps["fetch"] = fetched = sources.fetch(build)
        if goals <= {"fetch"}:
            return
        generated = sources.generate(build, fetched)
        self._final_steps["generate"] = generated = [*generated, *sources.actions(build, (*fetched, *generated))]
        if goals <= {"fetch", "generate"}:
            return
        configured = self._add_configure(graph, (*fetched, *generated), is_alone=is_alone)
        if self.choice:
            self._add_either_build(self.choice, graph, sources, configured, variants, pulled_by, is_alone=is_alone)
        else:
            self._add_compiled(graph, configured, variants, pulled_by)
        if trying := [request for request in self.requests if request.verb.tries_package]:
            self._add_package_tests(graph, trying, variants)

    def add_tests_from_archive(self, graph: Graph) -> None:
        self._add_tests(graph, EXTRACT, self.targets)

    @property
    def targets(self) -> tuple[str, ...]:
        """The targets that are built besides the tests' programs."""
        return self._compile_step(1).targets

    def _add_package_tests(self, graph: Graph, requests: list[Request], variants: int) -> None:
        from doit_cross.plan.builds import consumer_build
        from doit_cross.steps.package_test import LoadStep, UnpackStep, unpacked_folder

        build = self.build
        published = (f"publish:{build.variant.name}",)
        unpacked = graph.add(UnpackStep(name=f"unpack:{build.name}", after=published, build=build))
        consumer = None
        if build.settings.publish.consumer:
            testing = [
                replace(each, verb=replace(each.verb, goal="test", tries_package=False), targets=None)
                for each in requests
            ]
            consumer = self._with(consumer_build(build, unpacked_folder(build)), testing)
            configured = consumer._add_configure(graph, (unpacked,), is_alone=False)
            consumer._add_compiled(graph, configured, variants, {})
        for at, request in enumerate(requests):
            if (devices := self._devices(request)) not in self._package_tests:
                name = f"load:{build.name}{'@' + '+'.join(devices) if self._package_tests else ''}"
                loaded = graph.add(LoadStep(name=name, after=(unpacked,), suite=self.suite(request)))
                tested = consumer.final_steps(consumer.requests[at]) if consumer else []
                self._package_tests[devices] = [loaded, *tested]

    def _add_either_build(
        self,
        choice: BuildChoice,
        graph: Graph,
        sources: Sources,
        configured: str,
        variants: int,
        pulled_by: dict[Path, str],
        *,
        is_alone: bool,
    ) -> None:
        """Plan both the own and the release build. Where they differ, the step waits for CMake to show which holds."""
        build = self.build
        own, rest, release = Graph(), Graph(), Graph()
        packaging = self._requests_for(*PACKAGING)
        others = [request for request in self.requests if request not in packaging]
        self._with(build, others)._add_compiled(rest, configured, variants, dict(pulled_by))
        self._add_compiled(own, configured, variants, pulled_by)
        released = self._with(choice.release, packaging)
        prepared = sources.for_release(choice, release)
        first = released._add_configure(release, tuple(prepared), is_alone=is_alone)
        released._add_compiled(release, first, variants, pulled_by)
        for name in release.steps:  # both builds may write the same generated sources, so they take turns
            release.order(name, after=[f"ninja:{build.name}"])
        for name in own.steps | release.steps:
            graph.add(either(choice, own.steps.get(name), release.steps.get(name) or rest.steps.get(name)))

    def _with(self, build: Build, requests: list[Request]) -> "Pipeline":
        pipeline = Pipeline(build, self._options)
        pipeline.requests, pipeline.has_other_packages = requests, self.has_other_packages
        return pipeline

    def _add_configure(self, graph: Graph, after: tuple[str, ...], *, is_alone: bool) -> str:
        build = self.build
        keep = tuple(path for path in prepared_paths(build) if is_within(path, build.folder))
        step = ConfigureStep(name=f"cmake:{build.name}", after=after, build=build, keep=keep, is_alone=is_alone)
        self._final_steps["configure"] = [step.name]
        return graph.add(step)

    def _add_compiled(self, graph: Graph, last: str, variants: int, pulled_by: dict[Path, str]) -> None:
        """Add the compile step, and the steps that use what it builds."""
        if not self.compiles:
            return
        compiling = self._compile_step(variants)
        last = self._add_device_code(graph, last, compiling, pulled_by)
        last = graph.add(replace(compiling, after=(last,)))
        self._final_steps["build"] = self._final_steps["package"] = [last]
        if self.suites:
            self._add_tests(graph, last, compiling.targets)
        if self._requests_for("publish"):
            from doit_cross.steps.publish import PublishStep

            name = f"publish:{self.build.variant.name}"
            is_only_tried = all(request.verb.tries_package for request in self._requests_for("publish"))
            is_optional = is_only_tried and self.has_other_packages and not self.build.settings.publish.consumer
            step = PublishStep(name=name, after=(last,), build=self.build, is_optional=is_optional)
            self._final_steps["publish"] = [graph.add(step)]

    def _requests_for(self, *goals: Goal) -> list[Request]:
        return [request for request in self.requests if request.verb.goal in goals]

    def _devices(self, request: Request) -> tuple[str, ...]:
        return request.devices or self.build.settings.run.device or (_DEFAULT_DEVICE[self.build.variant.os],)

    def _suite_step(self, stage: str, devices: tuple[str, ...]) -> str:
        is_first = devices == self._devices(self._requests_for("push", "test")[0])
        return f"{stage}:{self.build.name}{'' if is_first else '@' + '+'.join(devices)}"

    def suite(self, request: Request) -> Suite:
        variant, devices = self.build.variant, self._devices(request)
        name = request.name if request.verb.goal in ("test", "run") or request.verb.tries_package else "test_arm"
        implied = request.verb.feature if name == request.name else ""
        flags = [f"--with={feature}" for feature in variant.features if feature != implied]
        if request.verb.system != "host":
            abi = [] if variant.is_host else [f"--arm_abi={variant.abi}"]
            flags += [f"--arm_os={variant.os}", *abi, f"--arm_lang={variant.lang}"]
        options = self._options
        flags += [f"--preset={options.preset}"] if options.preset else []
        flags += [f"--define={key}={value}" for key, value in options.defines.items()]
        if options.archive and self.build.archived:
            flags.append(f"--archive={display_path(options.archive, self.build.root)}")
        flags += [f"--repeat={options.repeat}"] if options.repeat > 1 else []
        return Suite(
            build=self.build,
            selections=(request.selection,),
            arguments=options.arguments,
            wrapper=options.wrapper if request.verb.takes_wrapper else (),
            devices=devices,
            program=request.program if request.verb.goal == "run" else "",
            verb=name,
            flags=tuple(flags),
        )

    def _compile_step(self, variants: int) -> CompileStep:
        settings = self.build.settings
        targets = list(settings.cmake.first_targets)
        named: list[Suite] = []
        for request in self._requests_for(*_COMPILING):
            goal, has_names = request.verb.goal, bool(request.selection.names or request.selection.list_file)
            if request.verb.only_named and not has_names:
                raise UsageError(f"{request.name} needs to be told what to build", "add --test_name=TARGET")
            if goal == "run":
                targets += [*(request.targets or ()), *filter(None, [request.program])]
                continue
            by_flag = has_names and not self._options.selection.is_everything and _COMPILING[goal] != "publish"
            if request.verb.only_named or (by_flag and settings.cmake.build_named_tests_only):
                named.append(self.suite(request))
            else:
                targets += settings.cmake.targets if request.targets is None else request.targets
                targets += settings.publish.targets if goal == "publish" else ()
                if goal == "pack" or (by_flag and not self.suites):  # no test step will look at the names
                    named.append(self.suite(request))
        return self._compile_step_class()(
            name=f"ninja:{self.build.name}",
            build=self.build,
            targets=tuple(dict.fromkeys(targets)),
            named=tuple(named),
            suites=tuple(self.suites),
            variants=variants,
            devices=self.suites[0].devices if self.suites else self._devices(self.requests[0]),
        )

    def _compile_step_class(self) -> type[CompileStep]:
        verbs = [request.verb for request in self._requests_for(*_COMPILING)]
        is_only_for_tests = all(verb.goal == "test" and not verb.feature for verb in verbs)
        if not (is_only_for_tests and (self._options.shard or self._options.list_tests)):
            return CompileStep
        from doit_cross.steps.compile_for_tests import CompileForTestsStep

        return CompileForTestsStep

    def _add_tests(self, graph: Graph, compiled: str, targets: tuple[str, ...]) -> None:
        from doit_cross.steps.push import PushStep
        from doit_cross.steps.run import RunStep

        for suite in self.suites:
            push, run = (self._suite_step(stage, suite.devices) for stage in ("push", "run"))
            graph.add(PushStep(name=push, after=(compiled,), suite=suite, for_run=suite.runs, targets=targets))
            if suite.runs:
                graph.add(RunStep(name=run, after=(push,), suite=suite, targets=targets))

    def _add_device_code(self, graph: Graph, last: str, compiling: CompileStep, pulled_by: dict[Path, str]) -> str:
        build = self.build
        for key, (code, request) in self._device_code().items():
            from doit_cross.steps.gen_code_on_device import DeviceCodeStep

            # Variants that pull to one path take turns, so that none compiles another's code.
            dests = [resolve(build.root, dest) for dest in code.pull]
            turns = [pulled_by[dest] for dest in dests if pulled_by.get(dest) not in (None, f"ninja:{build.name}")]
            pulled_by.update(dict.fromkeys(dests, f"ninja:{build.name}"))
            name, first = f"ninja:{build.name}.{key}", self._built_before(code, compiling.targets)
            graph.add(replace(compiling, name=name, after=(last, *turns), targets=first, named=(), suites=()))
            suite = replace(self.suite(request), selections=(Selection(),))
            last = f"gen_code:{key}-on-device.{build.name}"
            graph.add(DeviceCodeStep(name=last, after=(name,), suite=suite, code=code))
        return last

    def _built_before(self, code: GenCode, targets: tuple[str, ...]) -> tuple[str, ...]:
        """Return the targets to build before code is generated on the device.

        If `targets` names the generator's programs, that order is used.
        """
        programs = [argv[0] for argv in code.on_device]
        end = max((number for number, name in enumerate(targets, 1) if name in programs), default=0)
        own = code.build_first or (*targets[:end], *programs)
        return tuple(dict.fromkeys((*self.build.settings.cmake.first_targets, *own)))

    def _may_select(self, request: Request, test: str) -> bool:
        """Return whether a request may select a test.

        The test list is not known yet, so the answer is yes when in doubt.
        """
        selection, kind = request.selection, _COMPILING[request.verb.goal]
        if test in (*selection.names, *selection.typed):
            return kind != "publish"
        if any(fnmatchcase(test, pattern) for pattern in (*self.build.settings.run.exclude, *selection.exclude)):
            return False
        if any(fnmatchcase(test, pattern) for pattern in selection.names):
            return kind != "publish"
        return kind == "test" and (bool(selection.list_file) or not selection.names)

    def _device_code(self) -> dict[str, tuple[GenCode, Request]]:
        """Return the `[gen_code]` entries to run on a device, each with the request that chooses the device."""
        entries = {key: code for key, code in self.build.settings.gen_code.items() if code.on_device}
        requests = [*self._requests_for("test", "push"), *self._requests_for("run", "build", *PACKAGING)]
        for key in {key for request in requests for key in request.generate} - entries.keys():
            raise UsageError(f"generate names {key}, which is no [gen_code] with on_device", did_you_mean(key, entries))
        return {
            key: (code, request)
            for key, code in entries.items()
            for request in reversed(requests)
            if key in request.generate
            or _COMPILING[request.verb.goal] in code.needed_by
            or any(self._may_select(request, test) for test in code.for_tests)
        }
