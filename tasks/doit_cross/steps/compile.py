"""The `ninja` step, which runs the build tool: Ninja or Make."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from doit_cross.cmake.branches import Servers
from doit_cross.cmake.build_graph import Snapshot
from doit_cross.cmake.build_tools import build_tool
from doit_cross.cmake.codemodel import CodeModel, load_codemodel, require_codemodel
from doit_cross.cmake.configured import accept_rewritten_outputs, load_configure_record
from doit_cross.cmake.content_tracker import INSTALL_ALWAYS, BuildCommands, ContentTracker, forget_build, load_snapshot
from doit_cross.cmake.diagnostics import with_absolute_path
from doit_cross.cmake.folder import link_compile_commands
from doit_cross.cmake.inventory import Inventory
from doit_cross.cmake.source_outputs import apart_from_configures
from doit_cross.config.resolved import Build, Suite
from doit_cross.executor.discovery.tool_launcher import ToolLauncher
from doit_cross.model.command import Command
from doit_cross.model.errors import CrossError, Failed, UsageError, did_you_mean
from doit_cross.observe.inputs import CONTENT
from doit_cross.state import ownership
from doit_cross.state.signature import Signature, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.steps.configure import build_environment
from doit_cross.steps.job_slots import JobSlots, job_limit
from doit_cross.system.files import changed_since, display_path, is_within, resolve
from doit_cross.system.text_files import read_list
from doit_cross.toolchains.launchers import cache_figures

_MAX_PASSES = 3


class CompileStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that runs the build tool for one variant."""

    build: Build
    targets: tuple[str, ...]
    """The CMake targets to build, one after another."""
    named: tuple[Suite, ...] = ()
    """Tests or targets that were asked for by name."""
    suites: tuple[Suite, ...] = ()
    """The tests that will run. Their programs are built even if `targets` leaves them out."""
    variants: int = 1
    """How many builds share the job limit."""
    devices: tuple[str, ...] = ()
    """Where the target programs run that the build starts, if it has no emulator."""

    @property
    def in_main_process(self) -> bool:  # type: ignore[override]
        """Whether the build may need a device, as only the main process has the connections."""
        return self.build.variant.os == "android"

    def describe(self) -> str:
        return f"compile {', '.join(self.targets) or 'the named tests'}"

    def commands(self, context: StepContext) -> Sequence[Command]:
        names = [name for suite in self.named for name in _programs_needed(context, suite) or _as_named(suite)]
        batches = [*([target] for target in self.targets), [name for name in names if name not in self.targets]]
        return [self._command(context, batch, job_limit()) for batch in batches if batch]

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        snapshot = load_snapshot(context.session.store, self.build.name)
        paths = (f"{context.root}/{key[1:]}" for key in snapshot.inputs if key[0] == CONTENT and key[1] != "/")
        signature.files(path for path in paths if path not in snapshot.outputs and os.path.isfile(path))

    def outputs(self, context: StepContext) -> Sequence[Path]:
        codemodel = load_codemodel(context.session.store, self.build.name)
        return list(map(Path, codemodel.artifacts_built_by(self.targets))) if codemodel else []

    def reasons(self, context: StepContext) -> list[str]:
        codemodel = load_codemodel(context.session.store, self.build.name)
        if codemodel is None:
            return ["it has not been configured"]
        tracker = self._tracker(context)
        return tracker.changes() or self._unbuilt(context, codemodel, tracker.snapshot) or _repeated_work(tracker)

    def run(self, context: StepContext) -> None:
        session, build = context.session, self.build
        if self.suites and session.is_main_process:
            from doit_cross.steps.test_targets import connect_early

            connect_early(context, self.suites)
        codemodel = require_codemodel(session.store, build.name)
        self._check_targets(codemodel)
        if not build.role:
            link_compile_commands(build.root, build.folder)
        servers, began = session.service(Servers), time.time_ns()
        # A configure that failed for want of an answer would have to run again, which needs the server even offline.
        servers.require_answers(build, load_configure_record(session, build).branches)
        try:
            tracker = self._tracker(context)
            old_branches = tracker.snapshot.branches
            if not self._build_beside_others(context, codemodel, tracker):
                with (
                    tracker.sources.in_place(tracker.snapshot, is_shared=False),
                    tracker.sources.keeping_copies(lambda: tracker.snapshot),
                ):
                    self._build(context, codemodel, tracker, is_shared=False)
            servers.require_current(build, set(old_branches).intersection(tracker.snapshot.branches))
        finally:
            session.service(JobSlots).finished.add(build.name)
            if context.result.status != "fresh" or changed_since(build.folder / "CMakeFiles/cmake.check_cache", began):
                accept_rewritten_outputs(session, build)
            if context.result.status != "fresh":
                context.result.figures |= cache_figures(build)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        graph = ContentTracker(context.session, self.build, {}).graph
        made = (path for name in graph.runs for path in graph.products(name))
        return Inventory(context.session, self.build).clean(made, graph.binaries(), dry_run=dry_run)

    def forget(self, context: StepContext) -> None:
        forget_build(context.session.store, self.build.name)

    def _tracker(self, context: StepContext) -> ContentTracker:
        return ContentTracker(context.session, self.build, build_environment(context, self.build))

    def _build_beside_others(self, context: StepContext, codemodel: CodeModel, tracker: ContentTracker) -> bool:
        """Build in parallel with other variants. Return False if it writes in the source tree, and must take turns."""
        if self.variants == 1 or tracker.writes_sources():
            return False
        try:
            with (
                apart_from_configures(context.session) if tracker.has_new_rules() else contextlib.nullcontext(),
                tracker.sources.in_place(tracker.snapshot, is_shared=True),
            ):
                self._build(context, codemodel, tracker, is_shared=True)
        except Failed:
            if not tracker.writes_sources():  # otherwise another variant's file may be why it failed
                raise
        return not tracker.writes_sources()

    def _build(self, context: StepContext, codemodel: CodeModel, tracker: ContentTracker, *, is_shared: bool) -> None:
        programs = ToolLauncher(context.session, Suite(build=self.build, devices=self.devices))
        run_pass = functools.partial(self._run_pass, context, codemodel, tracker, programs, is_shared=is_shared)
        for number in range(_MAX_PASSES):
            if programs.patiently(functools.partial(run_pass, is_first=number == 0)):
                return
        remedy = "declare what the project's custom commands write, as OUTPUT or BYPRODUCTS"
        raise Failed(f"the build still changes its own inputs after {_MAX_PASSES} passes", remedy)

    def _run_pass(
        self,
        context: StepContext,
        codemodel: CodeModel,
        tracker: ContentTracker,
        programs: ToolLauncher,
        *,
        is_first: bool,
        is_shared: bool,
    ) -> bool:
        """Run the build tool if it has anything to do. Return whether the build is complete."""
        changes = tracker.changes(is_first_pass=is_first)
        expected = changes or self._unbuilt(context, codemodel, tracker.snapshot) or _repeated_work(tracker)
        goals = None if expected else self._goals_left(context, codemodel, tracker.snapshot)
        if goals == []:
            return True
        reason = summarize(expected or _always_run(tracker)) or "a file was touched"
        # Rules that always run print like any other. Only the tracker can tell whether they changed anything.
        may_stay_fresh = bool(tracker.snapshot.always_run and not expected)

        def make(targets: Sequence[str], launcher: Command, on_line: Callable[[str], None] | None = None) -> None:
            with (
                context.session.service(JobSlots).take(self.variants if is_shared else 1) as jobs,
                programs.serving_build(launcher) as served,
            ):
                edit = functools.partial(with_absolute_path, self.build.folder)
                try:
                    context.execute(self._command(context, targets, jobs), on_line, launcher=served, edit=edit)
                except Failed as error:
                    raise _build_failure(context, error) from None

        def first(launcher: Command, targets: set[str]) -> None:
            self._empty_publish_folder(context)
            if needed := self._needed_custom_targets(context, codemodel, targets):
                make(needed, launcher, on_line)

        def rest(launcher: Command) -> Iterator[list[str]]:
            for batch in self._batches(context, codemodel):
                make(batch, launcher, on_line)
                yield batch

        commands = BuildCommands(
            alone=functools.partial(make, goals) if goals else None,
            ahead=lambda launcher, batch: make(batch, launcher, on_line),
            wanted=lambda: self._wanted(context, codemodel),
            first=first,
            rest=rest,
        )
        try:
            with self._showing_progress(context, codemodel, "" if may_stay_fresh else reason) as on_line:
                result = tracker.run_pass(commands, has_changes=bool(changes), is_first=is_first, is_shared=is_shared)
        except CrossError as error:
            context.start(reason)
            if isinstance(error, Failed) and is_first and tracker.may_pass_now:
                return False
            raise
        if result.did_work or (expected and tracker.snapshot.always_run):
            context.start(reason)
        return not result.needs_another

    def _batches(self, context: StepContext, codemodel: CodeModel) -> Iterator[list[str]]:
        """Yield the targets one by one, and then the tests' programs. Building some may reveal further tests."""
        yield from ([target] for target in self.targets)
        built = list(self.targets)
        while batch := self._programs_left_out(context, codemodel, built):
            yield batch
            built += batch

    def _goals_left(self, context: StepContext, codemodel: CodeModel, snapshot: Snapshot) -> list[str] | None:
        """Return what the build tool has to run though nothing changed, or None if only its walk can tell."""
        has_own_targets = not {"all", *codemodel.targets}.issuperset(self.targets)  # such as `install`
        if has_own_targets or snapshot.forced or self._refills():
            return None
        if snapshot.is_complete:
            return []
        alone = build_tool(self.build.settings.cmake.generator).ALONE
        always = {name: codemodel.targets.get(name) for name in snapshot.always_run_targets}
        are_custom = always and all(each and each.type == "UTILITY" for each in always.values())
        checks_globs = (self.build.folder / "CMakeFiles/VerifyGlobs.cmake").exists()  # only the whole build does
        if not (alone and are_custom) or snapshot.needs_whole_build or checks_globs:
            return None
        names = self._needed_custom_targets(context, codemodel, set(always))
        return [name + alone for name in sorted(names, key=lambda name: len(codemodel.built_by([name])))]

    def _needed_custom_targets(self, context: StepContext, codemodel: CodeModel, names: set[str]) -> list[str]:
        needed = names & self._wanted(context, codemodel) if names else ()
        return sorted(name for name in needed if codemodel.targets[name].type == "UTILITY")

    def _wanted(self, context: StepContext, codemodel: CodeModel) -> set[str]:
        return codemodel.built_by([*self.targets, *self._programs_left_out(context, codemodel, self.targets)])

    def _unbuilt(self, context: StepContext, codemodel: CodeModel, snapshot: Snapshot) -> list[str]:
        wanted = dict.fromkeys((*self.targets, *self._programs_left_out(context, codemodel, snapshot.targets)))
        return [f"the target {name} has not been built" for name in wanted if name not in snapshot.targets]

    def _programs_left_out(self, context: StepContext, codemodel: CodeModel, built: Sequence[str]) -> list[str]:
        needed = [name for suite in (*self.named, *self.suites) for name in _programs_needed(context, suite)]
        covered = codemodel.built_by(built).union(built)
        return [name for name in dict.fromkeys(needed) if name not in covered]

    def _command(self, context: StepContext, targets: Sequence[str], jobs: int) -> Command:
        folder = display_path(self.build.folder, context.root)
        env = {
            **build_environment(context, self.build),
            "NINJA_STATUS": "[%f/%t] ",  # these two keep the output in the form that we read
            "CLICOLOR_FORCE": "0",
            "MAKEFLAGS": "",  # it would bypass the job limit
        }
        if any(os.path.basename(name) in ("install", "strip", "local", "package") for name in targets):
            env |= INSTALL_ALWAYS
        return Command(("cmake", "--build", folder, f"-j{jobs}", "--target", *targets), env=env)

    @contextlib.contextmanager
    def _showing_progress(
        self, context: StepContext, codemodel: CodeModel, reason: str
    ) -> Iterator[Callable[[str], None]]:
        """Yield a handler for the build tool's lines, which shows progress and starts tests once they are linked."""
        tool = build_tool(self.build.settings.cmake.generator)
        owners = {
            display_path(path, self.build.folder): name
            for name, each in codemodel.targets.items()
            for path in each.artifacts
        }
        with contextlib.ExitStack() as stack:
            linked = move_bar = None
            if self.suites and context.session.is_main_process:
                from doit_cross.steps.test_targets import starting_tests_early

                linked = stack.enter_context(starting_tests_early(context, self.suites))
                if reason:  # the first line comes only when the first file is compiled
                    linked("")

            def on_line(text: str) -> None:
                nonlocal move_bar
                if not (line := tool.read_line(text)):
                    return
                if line.is_work and move_bar is None:
                    if reason:
                        context.start(reason)
                    move_bar = stack.enter_context(context.session.console.progress(self.name, "files"))
                if move_bar:
                    move_bar(line.done, line.total)
                    if linked:
                        linked(owners.get(line.finished, line.finished))

            yield on_line

    def _check_targets(self, codemodel: CodeModel) -> None:
        for name in self.targets:
            if name not in (*codemodel.targets, "all", "install", "package") and "/" not in name:
                raise UsageError(f"the CMake project has no target {name}", did_you_mean(name, codemodel.targets))

    def _refills(self) -> bool:
        publish = self.build.settings.publish
        return publish.refill and set(publish.targets) <= set(self.targets)

    def _empty_publish_folder(self, context: StepContext) -> None:
        build, publish = self.build, self.build.settings.publish
        if self._refills():
            folder = resolve(build.root, publish.folder)
            if build.folder not in folder.parents or is_within(build.source, build.folder):
                remedy = "name a folder inside a build folder that is apart from the sources"
                raise UsageError(f"publish.refill would empty {folder}, which may hold your files", remedy)
            left = Inventory(context.session, build).remove(ownership.snapshot(context.session, [folder]))
            ownership.report_left_files(context.session, left, "it will be packed")


def _always_run(tracker: ContentTracker) -> list[str]:
    return [f"{os.path.basename(name).removesuffix('.util')} always runs" for name in tracker.snapshot.always_run]


def _build_failure(context: StepContext, error: Failed) -> Failed:
    """Name the place of the build's first error. CMake only started the build tool, so its status says nothing."""
    from doit_cross.reports.logs import excerpt

    if not error.message.startswith("cmake exited"):
        return error
    found = excerpt(context.result, context.root)
    return Failed(
        f"error at {display_path(found.file, context.root)}:{found.line}" if found.file else "the build failed"
    )


def _repeated_work(tracker: ContentTracker) -> list[str]:
    return _always_run(tracker) if tracker.snapshot.never_settles else []


def _as_named(suite: Suite) -> list[str]:
    """Return the names of the selected tests, which a dry run uses as targets until the project is configured."""
    lists = [Path(each.list_file) for each in suite.selections if each.list_file]
    listed = (name for path in lists for name in (read_list(path) if path.exists() else [f"<{path.name}>"]))
    return [*(name for each in suite.selections for name in each.names), *listed]


def _programs_needed(context: StepContext, suite: Suite) -> Sequence[str]:
    from doit_cross.steps.test_targets import programs_needed  # a run without tests need not load the executor

    return programs_needed(context, suite)
