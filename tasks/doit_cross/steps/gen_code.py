"""The `gen_code` steps on this host: stubs, copies, commands, and the tools that commands need."""

import contextlib
import glob
import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from doit_cross.cmake.codemodel import load_codemodel
from doit_cross.cmake.folder import was_made_by_us
from doit_cross.cmake.inventory import is_hidden_from_listings
from doit_cross.config.generating import GenCode
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, Unavailable, UsageError
from doit_cross.observe.inputs import CHANGED_IN_USE, PATH_KINDS, VARIABLE, InputStates
from doit_cross.observe.logs import LogReader, ObservedJob
from doit_cross.observe.watcher import Watcher
from doit_cross.state import ownership
from doit_cross.state.digests import FOLDER
from doit_cross.state.made_files import MadeFiles
from doit_cross.state.signature import Signature, fingerprint, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import Step
from doit_cross.system.files import display_path, is_within, resolve, write_if_changed
from doit_cross.toolchains import toolchain_for

_RUNS = "gen-code"


def generated_paths(code: GenCode, root: Path) -> list[Path]:
    """Return every path that a `[gen_code]` section writes."""
    return [resolve(root, path) for path in (*code.stubs, *code.copy, *code.outputs, *code.pull)]


class _LastRun(Struct):
    """The inputs that the command used in its last run, or the reason why it could not be watched."""

    inputs: dict[str, str] = {}
    unwatched: str = ""


class GenCodeStep(Step, frozen=True, kw_only=True):
    """The step that writes one `[gen_code]` section's stubs and copies, and runs its command."""

    code: GenCode
    android: Build | None = None
    """The Android build whose NDK the command is told of, if the section is that variant's own."""

    def describe(self) -> str:
        return "generate sources"

    def commands(self, context: StepContext) -> Sequence[Command]:
        return [Command(self.code.command, env=self._environment(context))] if self.code.command else []

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        code, root = self.code, context.root
        signature.value("its settings", (code.stubs, code.copy, code.outputs))
        signature.files(resolve(root, source) for source in code.copy.values())
        # Only a stub's absence counts, because a later step or the user may fill it.
        signature.files(path for path in (resolve(root, stub) for stub in code.stubs) if not path.exists())
        if code.command:
            signature.commands(self.commands(context))
            declared = (path for written in code.inputs for path in self._matches(context, written))
            signature.files(path for path in declared if not self._is_output(context, str(path)))

    def observed_changes(self, context: StepContext) -> list[str]:
        if not self.code.command:
            return []
        last = context.session.store.read(_RUNS, self.name, _LastRun)
        if last is None or last.unwatched:
            return [f"it is not cached: {last.unwatched}" if last else "the record of what it read is missing"]
        return self._states(context).changes(last.inputs)

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return [resolve(context.root, path) for path in (*self.code.copy, *self.code.outputs)]

    def run(self, context: StepContext) -> None:
        made = context.made_files()
        for written in self.code.inputs if self.code.command else ():
            if not self._matches(context, written):
                raise UsageError(f"{self.name} reads {written}, which does not exist", "check the path")
        _, created, updated = LogReader(Watcher(context.session, self.name), self._states(context)).recover()
        made.add((path for path in created | updated if self._is_output(context, path)), updated - created)
        # These are stubs, whose text may have changed, and what an earlier configuration declared as output.
        dropped = [path for path in made.digests() if not self._is_output(context, path)]
        made.forget(made.remove(dropped, dropped, set_aside=False))
        stubs = {resolve(context.root, path): text for path, text in self.code.stubs.items()}
        absent = [path for path in stubs if not path.exists()]
        for path in absent:
            write_if_changed(path, stubs[path].encode())
        made.add(map(str, absent))
        with context.session.digests.keeping_mtimes(self.outputs(context)):
            in_build = [path for path in self.outputs(context) if _is_in_build_folder(context.root, path)]
            made.remove(ownership.snapshot(context.session, in_build), in_build, set_aside=True)
            with made.protecting(ownership.snapshot(context.session, self.outputs(context))):
                self._copy(context, made)
                # Old outputs in the source tree stay for the first run, in case the command updates them in place.
                if self.code.command and self._run_command(context, made):
                    self._run_command(context, made)
        for path in (resolve(context.root, each) for each in self.code.outputs):
            if not path.exists():
                remedy = "fix the command, or correct `outputs`"
                raise Failed(f"the command did not write {display_path(path, context.root)}", remedy)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        made = context.made_files().digests()
        return ownership.clean(context.session, made, made, dry_run=dry_run)

    def _environment(self, context: StepContext) -> dict[str, str]:
        with contextlib.suppress(Unavailable):  # most commands need no NDK
            if self.android:
                return {**toolchain_for(self.android, context.machine).env, **self.code.env}
        return self.code.env

    def _is_output(self, context: StepContext, path: str) -> bool:
        return any(is_within(path, output) for output in self.outputs(context))

    def _states(self, context: StepContext) -> InputStates:
        def is_hidden(path: str) -> bool:
            leads_to_output = any(is_within(output, path) for output in self.outputs(context))
            return leads_to_output or self._is_output(context, path) or is_hidden_from_listings(path)

        return InputStates(context.session, self._environment(context), is_hidden)

    def _copy(self, context: StepContext, made: MadeFiles) -> None:
        for dest, written in self.code.copy.items():
            source, path = resolve(context.root, written), resolve(context.root, dest)
            if not source.is_file():
                raise UsageError(f"{self.name} copies {written}, which is not a file", "check the path")
            write_if_changed(path, source.read_bytes())
            path.chmod(source.stat().st_mode & 0o777)
            made.add([str(path)])

    def _run_command(self, context: StepContext, made: MadeFiles) -> bool:
        """Run the command, and remove the old outputs that it did not write again. Return whether there were any."""
        session, states, watcher = context.session, self._states(context), Watcher(context.session, self.name)
        outputs = [resolve(context.root, path) for path in self.code.outputs]
        for path in outputs:
            path.parent.mkdir(parents=True, exist_ok=True)
        before = {path: os.lstat(path).st_ctime_ns for path in ownership.snapshot(session, outputs)}
        last = session.store.read(_RUNS, self.name, _LastRun) or _LastRun()
        began, states_before = time.time_ns(), states.of(last.inputs)
        try:
            with watcher.watching(self._environment(context)) as launcher:
                context.execute(self.commands(context)[0], launcher=launcher)
        finally:
            reader = LogReader(watcher, states)
            (job,) = list(reader.jobs()) or [ObservedJob(unwatched=watcher.incomplete)]
            watcher.clear()
            present = ownership.snapshot(session, outputs)
            written = {path for path in present if before.get(path) != os.lstat(path).st_ctime_ns}
            old_files = {path for path in before if present.get(path, FOLDER) != FOLDER}
            updated = {path for path in written if os.path.realpath(path) in job.updated}
            if job.unwatched:
                updated |= written & old_files
            made.add(written - before.keys() | written & old_files, updated)
        keys = job.inputs_of_a_script() - {VARIABLE + "PATH"}  # the programs that were found on it count instead
        keys = {key for key in keys if key[0] not in PATH_KINDS or not self._is_output(context, states.path(key))}
        inputs = reader.states(keys, began, states_before)
        session.store.write(_RUNS, self.name, _LastRun(inputs, job.unwatched))
        if moved := sorted(key[1:] for key in inputs if inputs[key] == CHANGED_IN_USE):
            context.note(f"{summarize(moved)} changed while {self.name} ran, so it will run again")
        unwritten = (old_files - written) & made.digests().keys()
        left = made.remove(unwritten, outputs, set_aside=False)
        edited = {path: claim for path, claim in left.items() if claim == "edited"}
        ownership.report_left_files(session, edited, "the command did not write it again")
        return bool(unwritten - left.keys())

    def _matches(self, context: StepContext, written: str) -> list[Path]:
        if (path := resolve(context.root, written)).exists():
            return [path]
        found = glob.glob(display_path(written, context.root), root_dir=context.root, recursive=True)
        return [resolve(context.root, name) for name in sorted(found)]


def _is_in_build_folder(root: Path, path: Path) -> bool:
    return is_within(path, root / "build") or any(map(was_made_by_us, path.parents))


class HostToolStep(Step, frozen=True, kw_only=True):
    """The step that puts a built tool at `{tool:NAME}`, as a script that changes with the tool and its libraries."""

    build: Build
    target: str
    path: Path

    def describe(self) -> str:
        return f"hand over the host tool {self.target}"

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        if codemodel := load_codemodel(context.session.store, self.build.name):
            signature.files(codemodel.artifacts_built_by([self.target]))

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return [self.path]

    def run(self, context: StepContext) -> None:
        codemodel = load_codemodel(context.session.store, self.build.name)
        if codemodel is None or codemodel.targets[self.target].type != "EXECUTABLE":
            raise UsageError(f"the host tool's target {self.target} is not a program", "set its target")
        signature = context.session.signature()
        self.add_inputs(signature, context)
        program = shlex.quote(os.path.relpath(codemodel.targets[self.target].artifacts[0], self.path.parent))
        script = f'#!/bin/sh\n# {fingerprint(signature.entries)}\nexec "$(dirname "$0")"/{program} "$@"\n'
        write_if_changed(self.path, os.fsencode(script))
        write_if_changed(self.path.with_name(".gitignore"), b"*\n")
        self.path.chmod(0o755)
