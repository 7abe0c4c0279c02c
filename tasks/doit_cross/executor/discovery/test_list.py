"""All the tests of one build."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import count, dropwhile

from msgspec.structs import replace

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.ctest import CTestEntry, CTestListing
from doit_cross.config.resolved import Build
from doit_cross.config.testing import RunSettings, Test
from doit_cross.elf.binary import is_elf, machine_of
from doit_cross.elf.closure import unversioned
from doit_cross.executor.discovery.spec import NOT_BUILT, PassCriteria, TestSpec
from doit_cross.system.files import is_within, resolve

_ONE_CASE = "--gtest_filter="
_ASSIGNMENT = re.compile(r"\w+=")

Words = tuple[str, ...]


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a name matches a pattern. Equality counts too, as gtest's names may hold glob characters."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def is_glob(name: str) -> bool:
    return any(sign in name for sign in "*?[")


class TestList:
    """The tests of one build: those that CTest lists, and those that the configuration adds."""

    def __init__(self, build: Build, codemodel: CodeModel, listing: CTestListing) -> None:
        self.build, self.codemodel, self.listing = build, codemodel, listing
        self.target_of = {path: name for name, target in codemodel.targets.items() for path in target.artifacts}
        """The target that makes each artifact."""
        self._real_folder = os.path.realpath(build.folder)
        self.tests: dict[str, TestSpec] = {}
        self.unbuilt: set[str] = set()
        """The artifacts and generated files that this run does not build. A clean run would not have them."""
        self.selected: set[str] = set()
        for entry in listing.entries:
            names = (entry.name if number == 1 else f"{entry.name} ({number})" for number in count(1))
            self._add(
                CTestEntry(next(name for name in names if name not in self.tests), entry.command, entry.properties)
            )
        for name, section in build.settings.tests.items():
            if section.command and name not in self.tests:
                self._add(CTestEntry(name, (), {}))

    @property
    def unlisted(self) -> list[str]:
        """The targets whose cases are not known yet."""
        unbuilt = (name.removesuffix(NOT_BUILT) for name in self.tests if name.endswith(NOT_BUILT))
        unasked = (self.target_of.get(program, "") for program in self.listing.unasked)
        return [name for name in (*unbuilt, *unasked) if name in self.codemodel.targets]

    @property
    def discovering(self) -> list[str]:
        """The targets that list their own cases, which may change when they are rebuilt."""
        cases = (test.argv for test in self.tests.values() if test.argv[1:] and test.argv[1].startswith(_ONE_CASE))
        return [*self.unlisted, *(self.target_of[argv[0]] for argv in cases if argv[0] in self.target_of)]

    def note_selection(
        self, groups: Sequence[Sequence[TestSpec]], targets: Iterable[str], generated: Mapping[str, list[str]]
    ) -> None:
        """Record which tests this run selects, and which targets it builds besides their programs."""
        self.selected = {test.name for group in groups for test in group}
        wanted = {"all" if name in ("install", "package") else name for name in targets}
        if wanted <= {"all", *self.codemodel.targets}:  # else one is the build tool's own, and may bring anything
            wanted.update(name for group in groups for test in group for name in self.targets_behind(test))
            for code in self.build.settings.gen_code.values():
                wanted.update(code.build_first, (argv[0] for argv in code.on_device))
            built = self.codemodel.built_by([*wanted, *self.discovering])
            self.unbuilt = {path for path, name in self.target_of.items() if name not in built}
            self.unbuilt.update(path for path, names in generated.items() if built.isdisjoint(names))

    def add_program_as_test(self, name: str) -> bool:
        """Add a test for a program that a list file names and CTest does not know. Return whether the test exists."""
        if name not in self.tests and self.program(name):
            self._add(CTestEntry(name, (self.artifact(name),), {}))
        return name in self.tests

    def program(self, target: str) -> str | None:
        """Return the path of an executable target, or None for any other name."""
        found = self.codemodel.targets.get(target)
        return found.artifacts[0] if found and found.type == "EXECUTABLE" and found.artifacts else None

    def libraries_named(self, name: str) -> list[str]:
        """Return the places of the project's shared libraries and modules that may go by this file name."""
        stem = unversioned(name)
        built = (path for path in self.target_of if unversioned(os.path.basename(path)) == stem)
        return [f"{os.path.dirname(path)}/{name}" for path in built]

    def artifact(self, arg: str) -> str:
        """Return the file that a configured name refers to: a target's artifact, or else a path in the project."""
        found = self.codemodel.targets.get(arg)
        return found.artifacts[0] if found and found.artifacts else str(resolve(self.build.root, arg))

    def targets_behind(self, test: TestSpec) -> list[str]:
        """Return the targets whose files a test runs, opens or names."""
        args = (*test.argv, *test.env.values(), *test.libraries, *test.required_files, *(test.data or ()))
        paths = () if test.disabled else (part for arg in args for part in (arg, arg.partition("=")[2]))
        declared = [name for name in test.build_first if name in self.codemodel.targets and not test.disabled]
        return [*declared, *(self.target_of[path] for path in paths if path in self.target_of)]

    def command(self, name: str, argv: Sequence[str], cwd: str) -> TestSpec:
        """Return a spec for running a program that is not a test. No `[tests]` section applies to it."""
        settings = self.build.settings
        return TestSpec(
            name=name,
            argv=tuple(argv),
            cwd=cwd,
            env={**self._preset_env, **self.build.additions.env, **settings.run.env},
            rules=PassCriteria(timeout=settings.run.timeout or None),
            cpu_features=settings.devices.cpu_features,
        )

    def _add(self, entry: CTestEntry) -> None:
        sections = self.build.settings.tests
        test = self._from_ctest(entry)
        # A test's own section wins over any glob's.
        for key in sorted((key for key in sections if matches(entry.name, [key])), key=entry.name.__eq__):
            test = self._configured(test, sections[key])
        is_script = not self.is_for_target(test.argv[0])
        additions = self.build.additions
        evidence = tuple(each for each in additions.evidence if matches(test.name, each.tests))
        if is_script or evidence or additions.forbidden:
            rules = replace(test.rules, evidence=evidence, forbidden=additions.forbidden)
            test = replace(test, is_script=is_script, rules=rules)
        if additions.env and (not is_script or self.build.variant.is_host):  # else the launcher adds them
            test = replace(test, env={**additions.env, **test.env})
        self.tests[test.name] = replace(test, env=self._preset_env | test.env) if self._preset_env else test

    @functools.cached_property
    def _preset_env(self) -> dict[str, str]:
        """The preset's variables, as `ctest --preset` gives them. A cross build's tests get none about this host."""
        env = self.codemodel.preset_env
        if not env or self.build.variant.is_host:
            return env
        from doit_cross.executor.mirror.sharing import describes_this_host

        return {name: value for name, value in env.items() if name.startswith("QEMU_") or not describes_this_host(name)}

    def _from_ctest(self, entry: CTestEntry) -> TestSpec:
        settings, given = self.build.settings, entry.properties.get
        folder = os.path.dirname(entry.command[0]) if entry.command else ""
        cwd = os.path.normpath(os.path.join(self.build.folder, given("WORKING_DIRECTORY", folder)))
        if is_within(cwd, self._real_folder):  # where the build folder is a link, CTest names its target
            cwd = f"{self.build.folder}{cwd.removeprefix(self._real_folder)}"
        required_files = tuple(os.path.normpath(os.path.join(cwd, path)) for path in given("REQUIRED_FILES", ()))
        argv, wrapper_env, emulator = self._unwrapped(entry.command or (entry.name,), cwd)
        if argv[4:] and (os.path.basename(argv[0]), *argv[1:3]) == ("cmake", "-E", "chdir"):
            there = os.path.normpath(os.path.join(cwd, argv[3]))
            inner = self._unwrapped(argv[4:], there)
            if self.is_for_target(self._located(inner[0][0], there)):
                (argv, wrapper_env, emulator), cwd = inner, there
        default_timeout = settings.run.timeout
        if default_timeout == RunSettings().timeout:
            default_timeout = self.listing.timeout or default_timeout
        after_match = given("TIMEOUT_AFTER_MATCH", {})
        pairs = (each.partition("=") for each in given("ENVIRONMENT", ()))
        return TestSpec(
            name=entry.name,
            argv=(self._located(argv[0], cwd), *argv[1:]),
            cwd=cwd,
            emulator=emulator,
            env={**settings.run.env, **{name: value for name, equals, value in pairs if equals and name}},
            env_changes=(*given("ENVIRONMENT_MODIFICATION", ()), *wrapper_env),
            rules=PassCriteria(
                timeout=given("TIMEOUT", default_timeout) or None,
                timeout_after_match=after_match.get("timeout", 0.0),
                timeout_match=tuple(after_match.get("regex", ())),
                will_fail=given("WILL_FAIL", False),
                must_match=tuple(given("PASS_REGULAR_EXPRESSION", ())),
                must_not_match=tuple(given("FAIL_REGULAR_EXPRESSION", ())),
                skip_match=tuple(given("SKIP_REGULAR_EXPRESSION", ())),
                skip_code=given("SKIP_RETURN_CODE"),
            ),
            disabled=given("DISABLED", False),
            labels=tuple(given("LABELS", ())),
            depends=tuple(given("DEPENDS", ())),
            sets_up=tuple(given("FIXTURES_SETUP", ())),
            cleans_up=tuple(given("FIXTURES_CLEANUP", ())),
            fixtures=tuple(given("FIXTURES_REQUIRED", ())),
            locks=tuple(given("RESOURCE_LOCK", ())),
            serial=given("RUN_SERIAL", False),
            processors=given("PROCESSORS", 1),
            cost=given("COST", 0.0),
            cpu_features=settings.devices.cpu_features,
            required_files=required_files,
        )

    def _configured(self, test: TestSpec, section: Test) -> TestSpec:
        root, argv, cwd = self.build.root, test.argv, test.cwd
        if section.command:
            arg = section.command[0]
            argv = (self.program(arg) or self._located(arg, str(root)), *section.command[1:])
        if section.args is not None:
            argv = (argv[0], *section.args)
        data = test.data
        if section.data is not None:
            data = (*(data or ()), *(str(resolve(root, path)) for path in section.data))
        outputs = [os.path.normpath(os.path.join(cwd, path)) for path in section.outputs]
        return replace(
            test,
            argv=argv,
            env={**test.env, **section.env},
            env_changes=tuple(each for each in test.env_changes if each.partition("=")[0] not in section.env),
            rules=test.rules if section.timeout is None else replace(test.rules, timeout=section.timeout or None),
            retries=test.retries if section.retries is None else section.retries,
            quarantine=test.quarantine if section.quarantine is None else section.quarantine,
            may_be_cached=test.may_be_cached if section.cache is None else section.cache,
            after=(*test.after, *section.after),
            cpu_features=(*test.cpu_features, *section.cpu_features),
            data=data,
            build_first=(*test.build_first, *section.build_first),
            libraries=(*test.libraries, *map(self.artifact, section.libraries)),
            outputs=test.outputs | dict(zip(outputs, outputs, strict=True)),
        )

    def _unwrapped(self, argv: tuple[str, ...], cwd: str) -> tuple[Words, Words, Words]:
        """Strip an emulator or `cmake -E env` from a target program's command.

        Also return the environment changes, and the qemu command if there was one.
        """
        emulator, launcher = self.listing.emulator, os.path.basename(argv[0])
        changes: list[str] = []
        if (launcher, *argv[1:3]) == ("cmake", "-E", "env") or launcher == "env":
            changes, rest = _env_options(argv[3 if launcher == "cmake" else 1 :])
        elif launcher.startswith("qemu-"):
            rest = tuple(dropwhile(lambda arg: not self.is_for_target(self._located(arg, cwd)), argv[1:]))
        elif emulator and launcher == os.path.basename(emulator[0]) and argv[1 : len(emulator)] == emulator[1:]:
            rest = argv[len(emulator) :]
        else:
            return argv, (), ()
        inner, more, qemu = self._unwrapped(rest, cwd) if rest else (argv, (), ())
        qemu = argv[: len(argv) - len(rest)] if launcher.startswith("qemu-") else qemu
        return (inner, (*changes, *more), qemu) if self.is_for_target(self._located(inner[0], cwd)) else (argv, (), ())

    def _located(self, arg: str, cwd: str) -> str:
        """Resolve a program as CTest does: in the working folder first.

        A bare name that is not there is left to PATH.
        """
        path = os.path.normpath(os.path.join(cwd, arg))
        return path if "/" in arg or path in self.target_of or os.path.isfile(path) else arg

    def is_for_target(self, program: str) -> bool:
        """Return whether a file is a program for the variant's machine, and not one for this host."""
        if program in self.target_of:
            return True
        if not (os.path.isabs(program) and is_elf(program)):
            return False
        return os.path.realpath(program) in self.target_of or not (
            self.build.variant.is_host or machine_of(program) == machine_of("/bin/sh")
        )


def _env_options(args: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]]:
    """Split the arguments of `cmake -E env` into changes, in ENVIRONMENT_MODIFICATION's syntax, and the command."""
    changes = []
    while args and args[0] != "--":
        if args[0].startswith("--unset="):
            changes.append(f"{args[0].removeprefix('--unset=')}=unset:")
        elif args[0] == "--modify" and args[1:]:
            args = args[1:]
            changes.append(args[0])
        elif _ASSIGNMENT.match(args[0]):
            changes.append(args[0].replace("=", "=set:", 1))
        else:
            return changes, args
        args = args[1:]
    return changes, args[1:]
