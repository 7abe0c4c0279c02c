"""The steps that come before CMake: fetches, host tools, generated code and plugins' actions."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from doit_cross.api import Action
from doit_cross.cmake.build_type import BuildChoice
from doit_cross.config.fetching import Fetch
from doit_cross.config.generating import GenCode
from doit_cross.config.placeholders import host_tool_path
from doit_cross.config.project import Project
from doit_cross.config.resolved import Build
from doit_cross.config.settings import Settings
from doit_cross.model.errors import UsageError
from doit_cross.plan.builds import host_tool_build
from doit_cross.plan.graph import Graph
from doit_cross.state.machine import ThisMachine
from doit_cross.steps.compile import CompileStep
from doit_cross.steps.configure import ConfigureStep
from doit_cross.steps.gen_code import GenCodeStep, HostToolStep, generated_paths
from doit_cross.steps.plugin_action import ActionStep
from doit_cross.system.files import display_path, is_within, resolve


def prepared_paths(build: Build) -> tuple[Path, ...]:
    """Return every path that these steps write for a variant."""
    return (
        *(resolve(build.root, source.dest) for source in build.settings.fetch.values()),
        *(path for code in build.settings.gen_code.values() for path in generated_paths(code, build.root)),
        *(path for action in build.additions.actions for path in action.outputs),
    )


class Sources:
    """The planner of the steps before CMake. Variants share a step when their settings for it are equal."""

    def __init__(self, project: Project, machine: ThisMachine, graph: Graph) -> None:
        self._project, self._machine, self._graph = project, machine, graph
        self._actions: dict[str, Action] = {}
        self._writers: dict[Path, tuple[str, Fetch | GenCode]] = {}

    def fetch(self, build: Build) -> list[str]:
        settings, add = build.settings, self._graph.add
        has_submodules = settings.downloads.submodules and (build.root / ".gitmodules").is_file()
        if not (settings.fetch or has_submodules):
            return self._ndk(build, ())
        from doit_cross.fetching.destination import Destination
        from doit_cross.steps.fetch import FetchStep, SubmodulesStep

        dests = {key: resolve(build.root, source.dest) for key, source in settings.fetch.items()}
        marks = {key: Destination(build.root, source.dest, key).marker_file for key, source in settings.fetch.items()}
        names = {key: self._name("fetch", key, source, [marks[key]], build) for key, source in settings.fetch.items()}
        first = []
        if has_submodules:
            common = tuple(self._common.fetch.values())
            first = [add(SubmodulesStep(name="fetch:.gitmodules", downloads=settings.downloads, sources=common))]
        for key, source in settings.fetch.items():
            around = [names[other] for other in dests if dests[other] in dests[key].parents]
            after = (*first, *around)
            add(FetchStep(name=names[key], after=after, key=key, source=source, downloads=settings.downloads))
        return [*first, *names.values(), *self._ndk(build, tuple(names.values()))]

    def generate(self, build: Build, fetched: Sequence[str]) -> list[str]:
        """Add the `[gen_code]` steps in the order written.

        A host tool is built just before the first step that calls it.
        """
        names: list[str] = []
        tools = dict.fromkeys(build.settings.host_tools)
        for key, code in build.settings.gen_code.items():
            if not (code.stubs or code.copy or code.command):
                continue
            command_text = " ".join((*code.command, *code.inputs, *code.env.values()))
            for tool in [tool for tool in tools if str(host_tool_path(build.root, tool)) in command_text]:
                del tools[tool]
                names.append(self._host_tool(tool, build, (*fetched, *names)))
            written = [resolve(build.root, path) for path in (*code.copy, *code.outputs)]
            name = self._name("gen_code", key, code, written, build)
            android = build if build.variant.os == "android" and name.endswith(f".{build.name}") else None
            names.append(self._graph.add(GenCodeStep(name=name, after=(*fetched, *names), code=code, android=android)))
        return [*names, *(self._host_tool(tool, build, (*fetched, *names)) for tool in tools)]

    def actions(self, build: Build, after: Sequence[str]) -> list[str]:
        names = [action.name for action in build.additions.actions]
        for action in build.additions.actions:
            shared = self._actions.setdefault(action.name, action)
            # Each variant creates its own callbacks, so actions are compared by their other fields.
            is_same = replace(action, first=shared.first, then=shared.then) == shared
            step = ActionStep(name=action.name, after=(*after, *action.after), action=shared if is_same else action)
            self._graph.add(step)
        return names

    def for_release(self, choice: BuildChoice, graph: Graph) -> list[str]:
        """Add to `graph` what a release build needs in its own folder. It shares the rest with the variant's own."""
        own, release = choice.own.settings, choice.release.settings
        root, done = choice.own.root, set(prepared_paths(choice.own))
        fetch = {key: each for key, each in release.fetch.items() if each.dest != own.fetch[key].dest}
        code = {key: each for key, each in release.gen_code.items() if not done.issuperset(generated_paths(each, root))}
        actions = [action for action in choice.release.additions.actions if not done.issuperset(action.outputs)]
        names = {action.name: f"{action.name}-{choice.release.role}" for action in actions}
        renamed = (replace(a, name=names[a.name], after=tuple(names.get(n, n) for n in a.after)) for a in actions)
        rest = replace(
            choice.release,
            settings=replace(release, fetch=fetch, gen_code=code, host_tools={}),
            additions=replace(choice.release.additions, actions=tuple(renamed)),
        )
        sources = Sources(self._project, self._machine, graph)
        fetched = sources.fetch(rest)
        prepared = [*fetched, *sources.generate(rest, fetched)]
        prepared += sources.actions(rest, prepared)
        for name in graph.steps.keys() & self._graph.steps.keys():  # such as the NDK's installation
            del graph.steps[name]
        return prepared

    @cached_property
    def _common(self) -> Settings:
        try:
            return self._project.filled(self._machine, "fetch", "gen_code")
        except UsageError:  # they need something that only a `[when]` gives
            return Settings()

    def _name(self, stage: str, key: str, entry: Fetch | GenCode, writes: Sequence[Path], build: Build) -> str:
        """Return the step name of an entry.

        An entry that is the same for all variants is one step. Any other is named after the first variant that needs
        it.
        """
        common: Mapping[str, object] = getattr(self._common, stage)
        name = f"{stage}:{key}" if common.get(key) == entry else f"{stage}:{key}.{build.name}"
        for path in writes:
            writer, its_entry = self._writers.setdefault(path, (name, entry))
            if its_entry != entry:
                problem = f"{writer} and {name} both write {display_path(path, build.root)}"
                raise UsageError(problem, "give each a path of its own; {variant} stands for the variant's name")
            name = writer
        return name

    def _ndk(self, build: Build, fetched: tuple[str, ...]) -> list[str]:
        android = build.settings.android
        if build.variant.os != "android" or not (android.ndk_version or android.packages):
            return []
        from doit_cross.steps.ndk import InstallNdkStep

        name = f"fetch:ndk-{android.ndk_version.removeprefix('ndk-')}" if android.ndk_version else "fetch:sdk-packages"
        step = InstallNdkStep(name=name, after=fetched if android.sdkmanager else (), android=android)
        return [name if name in self._graph.steps else self._graph.add(step)]

    def _host_tool(self, name: str, user: Build, after: tuple[str, ...]) -> str:
        tool, add = user.settings.host_tools[name], self._graph.add
        build, target = host_tool_build(name, tool, user), tool.target or name
        keep = tuple(path for path in prepared_paths(user) if is_within(path, build.folder))
        cmake = add(ConfigureStep(name=f"cmake:{build.name}", after=after, build=build, keep=keep))
        ninja = add(CompileStep(name=f"ninja:{build.name}", after=(cmake,), build=build, targets=(target,)))
        path = host_tool_path(user.root, name)
        return add(HostToolStep(name=f"gen_code:tool-{name}", after=(ninja,), build=build, target=target, path=path))
