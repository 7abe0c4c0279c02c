"""Selecting the tests of a build that a run asks for."""

import re
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from doit_cross.config.resolved import Build, Suite
from doit_cross.executor.discovery.groups import TestGroup, components, groups_of, with_fixtures
from doit_cross.executor.discovery.shards import by_name, by_time
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList, is_glob, matches
from doit_cross.model.errors import UsageError, did_you_mean
from doit_cross.model.options import Options, Selection
from doit_cross.system.files import display_path, resolve
from doit_cross.system.text_files import read_list


class MissingListFile(UsageError):
    """The file that is to name the tests does not exist, or not yet."""


def selected_groups(test_list: TestList, suite: Suite, options: Options) -> list[TestGroup]:
    """Return the groups to run. Raise UsageError for an unmatched name or an empty selection; a shard may be empty."""
    names, unmatched = match_selection(test_list, suite)
    reject_unmatched(test_list, unmatched)
    if not names:
        raise _nothing_selected(test_list)
    _check_evidence(test_list)
    groups = groups_of(
        with_arguments(test_list, names, suite), in_shard(test_list, with_fixtures(test_list.tests, names), options)
    )
    return [replace(group, brought=frozenset(group.dependencies.keys() - names)) for group in groups]


def with_arguments(test_list: TestList, names: set[str], suite: Suite) -> dict[str, TestSpec]:
    """Return all the tests, with `--wrapper` and the arguments after `--` on the selected ones, and not on fixtures."""
    selected = (test_list.tests[name] for name in names if suite.arguments or suite.wrapper)
    changed = (replace(test, argv=(*test.argv, *suite.arguments), wrapper=suite.wrapper) for test in selected)
    return test_list.tests | {test.name: test for test in changed}


def match_selection(test_list: TestList, suite: Suite) -> tuple[set[str], list[str]]:
    """Return the selected tests, and the requested names that match no test."""
    names: set[str] = set()
    unmatched: list[str] = []
    for selection in suite.selections:
        names |= _selected_by(test_list, selection, unmatched)
    return names, unmatched


def reject_unmatched(test_list: TestList, unmatched: list[str], *, may_be_targets: bool = False) -> None:
    if not unmatched:
        return
    name, tests, targets = unmatched[0], test_list.tests, test_list.codemodel.targets
    others = f" (nor {', '.join(unmatched[1:6])})" if unmatched[1:] else ""
    problem = f"no {'test or target' if may_be_targets else 'test'} of {test_list.build.name} matches {name}{others}"
    remedy = _test_or_target(name, tests, targets) if may_be_targets else did_you_mean(name, tests or targets)
    raise UsageError(problem, remedy)


def _test_or_target(name: str, tests: Collection[str], targets: Collection[str]) -> str:
    """Suggest a name. A library is often known by more than its target's name, as in `project::util` or `libutil.a`."""
    import difflib

    known = [*tests, *targets]
    parts = [part for part in re.split(r"[\W_]+", name.removeprefix("lib")) if part in targets]
    if not parts:
        return did_you_mean(name, known)
    misspelt = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return f"did you mean {' or '.join(dict.fromkeys([*misspelt, *parts]))}?"


def in_all_shards(test_list: TestList, suite: Suite) -> set[str]:
    """Return the selected tests and their fixtures, whichever shard they are in."""
    return with_fixtures(test_list.tests, match_selection(test_list, suite)[0])


def in_shard(test_list: TestList, names: set[str], options: Options) -> set[str]:
    """Return the names in this run's shard. Tests that would share a group stay together."""
    if options.shard is None:
        return names
    index, total = options.shard
    groups = components(test_list.tests)
    if options.timings:
        selected = [sorted(names.intersection(group)) for group in groups if not names.isdisjoint(group)]
        numbers = zip(selected, by_time(selected, total, options.timings, test_list.build.name), strict=True)
    else:
        numbers = zip(groups, (by_name(min(group), total) for group in groups), strict=True)
    return {name for group, number in numbers if number == index for name in group} & names


def _check_evidence(test_list: TestList) -> None:
    """Reject evidence that applies to no test, since a whole run could then fall back to the CPU unnoticed."""
    for evidence in () if test_list.unlisted else test_list.build.additions.evidence:
        if not any(evidence in test.rules.evidence for test in test_list.tests.values()):
            problem = f"no test program of {test_list.build.name} matches evidence_tests for {evidence.backend}"
            remedy = f"evidence_tests is {', '.join(evidence.tests)}; name a test that runs a built program"
            raise UsageError(problem, remedy)


def _selected_by(test_list: TestList, selection: Selection, unmatched: list[str]) -> set[str]:
    run, tests = test_list.build.settings.run, test_list.tests
    selection = _with_whole_names(selection, tests)
    list_file = selection.list_file or ("" if selection.names else run.list_file)
    listed = read_list(_list_path(test_list.build, list_file)) if list_file else []
    if list_file and not listed:
        raise UsageError(f"{list_file} names no test", "write one name a line")
    for name in (*listed, *(selection.names if run.list_file else ())):
        test_list.add_program_as_test(name)
    exclude = (*run.exclude, *selection.exclude)
    names = set() if selection.names or listed else set(tests)
    if listed and not selection.list_file:  # the project's list replaces CTest's tests, but not configured ones
        names |= {name for name, section in test_list.build.settings.tests.items() if section.command}
    for pattern in (*selection.names, *listed):
        found = {pattern} if pattern in tests else {name for name in tests if matches(name, [pattern])}
        names |= found
        if not found and (pattern in selection.names or not matches(pattern, exclude)):
            unmatched.append(pattern)
    if selection.labels:
        names = _labelled(test_list, names, selection.labels)
    return {name for name in names if name in selection.names or not matches(name, exclude)}


def _with_whole_names(selection: Selection, tests: Collection[str]) -> Selection:
    """Join again the parts of each typed name that holds commas. The longest name or glob that matches a test wins."""
    with_commas = [name for name in tests if "," in name] if any("," in each for each in selection.typed) else []
    if not with_commas:
        return selection
    names = []
    for parts in (each.split(",") for each in selection.typed):
        while parts:
            joined = ((end, ",".join(parts[:end]).strip()) for end in range(len(parts), 1, -1))
            whole = (each for each in joined if any(matches(name, [each[1]]) for name in with_commas))
            end, name = next(whole, (1, parts[0].strip()))
            # In `a*,b*` the comma still separates two globs, even if one test's name fits the whole.
            if name not in tests and all(any(matches(test, [each.strip()]) for test in tests) for each in parts[:end]):
                end, name = 1, parts[0].strip()
            names.append(name)
            del parts[:end]
    return replace(selection, names=tuple(filter(None, names)))


def _labelled(test_list: TestList, names: set[str], labels: tuple[str, ...]) -> set[str]:
    known = {label for test in test_list.tests.values() for label in test.labels}
    for label in labels:
        if not any(matches(each, [label]) for each in known) and not test_list.unlisted:
            raise UsageError(f"no test of {test_list.build.name} has the label {label}", did_you_mean(label, known))
    return {name for name in names if any(matches(label, labels) for label in test_list.tests[name].labels)}


def _list_path(build: Build, written: str) -> Path:
    """Find a list file in the project, or else in the build folder, where CMake writes such lists."""
    candidates = [resolve(build.root, written), resolve(build.folder, written)]
    if found := next(filter(Path.exists, candidates), None):
        return found
    looked = " or ".join(dict.fromkeys(display_path(place, build.root) for place in candidates))
    raise MissingListFile(f"there is no test list at {looked}", "check --tests, or run.list_file")


def _nothing_selected(test_list: TestList) -> UsageError:
    name = test_list.build.name
    if test_list.tests:
        return UsageError(f"the selection leaves no test of {name}", "widen it, or shorten run.exclude")
    remedy = "switch the project's tests on under [cmake.defines], and check that it calls enable_testing()"
    return UsageError(f"{name} has no tests", remedy)


def unknown_sections(test_list: TestList) -> list[str]:
    """Return a warning for each `[tests.NAME]` section that looks like a misspelt test name, and so has no effect."""
    import difflib

    sections = test_list.build.settings.tests
    unknown = (name for name in sections if name not in test_list.tests and not is_glob(name))
    bare = [name for name in test_list.tests if name not in sections]
    return [
        f"[tests.{name}] names no test of {test_list.build.name}: did you mean {close[0]}?"
        for name in unknown
        if (close := difflib.get_close_matches(name, bare, n=1, cutoff=0.88))
    ]
