"""Finds a project's steps by name, or by a file that they make."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from doit_cross.cmake import codemodel
from doit_cross.cmake.folder import read_marker, was_made_by_us
from doit_cross.config.jobs import Axes
from doit_cross.config.resolved import Build
from doit_cross.model.errors import CrossError, UsageError
from doit_cross.model.variant import Variant
from doit_cross.plan.planner import Plan, Planner
from doit_cross.plan.variants import AXES, matrix, never_supported, parse_variant
from doit_cross.state.session import Session
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import display_path, is_within, resolve
from doit_cross.system.folders import DIST


class StepIndex:
    """An index of every step that a project can run, planned on demand."""

    def __init__(self, planner: Planner, session: Session) -> None:
        self._planner, self._session = planner, session

    def verb_names(self) -> list[str]:
        """Return the configured verbs, and the other verbs and steps that use only configured or already built
        variants.
        """
        planner = self._planner
        configured = planner.configured_verbs()
        built = self._built()
        known = built.union(
            *(request.variants for verb_name in configured for request in planner.requests.of(verb_name)[0])
        )
        alike = [
            name
            for name, verb in planner.verbs.items()
            if all(known.issuperset(request.variants) for request in planner.requests.of(name)[0])
            and verb.goal not in ("upload", "style", "run")
        ]
        verbs = [
            name for name in (*configured, *alike) if not (name in planner.verbs and planner.verbs[name].only_named)
        ]
        return [
            *verbs,
            *(f"{stage}:{variant.name}" for variant in sorted(built, key=str) for stage in ("run", "publish")),
        ]

    def verb_with_step(self, name: str, asked: Sequence[str]) -> str | None:
        """Return a verb that includes this step: one that was asked for, or else the one that does least."""
        return next((verb_name for verb_name, plan in self._each_plan(asked) if name in plan.steps), None)

    def step_names(self, asked: Sequence[str]) -> list[str]:
        """Return the step names of the verbs asked for, or of all configured verbs if there are none."""
        return list(self._planner.plan(asked, lenient=True).steps if asked else self._whole.steps)

    def maker_of(self, file: str) -> str | None:
        """Return the name of the step that makes a file, even if that step has never run."""
        root = self._session.root
        path, plan = resolve(root, file), self._whole
        from doit_cross.steps.fetch import FetchStep

        for step in plan.steps.values():
            with contextlib.suppress(CrossError):
                outputs = [*step.outputs(StepContext(self._session, step.name))]
                outputs += [resolve(root, step.source.dest)] if isinstance(step, FetchStep) else []
                if any(is_within(path, output) for output in outputs):
                    return step.name
        if path.parent == root / DIST:
            named = [each for each in self._variants(path) if each.name in path.name]
            return f"publish:{max(named, key=lambda each: len(each.name)).name}" if named else None
        folders = {build.folder: build.name for build in plan.builds if not is_within(build.source, build.folder)}
        if name := next((folders[each] for each in path.parents if each in folders), None):
            return f"ninja:{name}"
        return self._compile_step_of_any_variant(path)

    def _compile_step_of_any_variant(self, path: Path) -> str | None:
        """Return the step that builds in a file's folder. Raise UsageError if the folder is that of no known build."""
        marked = next((each for each in path.parents if was_made_by_us(each)), None)
        if marked is None and path.exists() and not any(map(read_marker, path.parents)):
            return None  # a source, for which no variant need be resolved
        for build in map(self._unplanned_build, self._variants(path)):
            if build is None or is_within(build.source, build.folder):
                continue
            if is_within(path, build.folder):
                return f"ninja:{build.name}"
            if is_within(path, build.folder_for("release")):
                return f"ninja:{replace(build, role='release').name}"
        if marked:
            root = self._session.root
            raise UsageError(
                f"no step of this run keeps {display_path(path, root)} up to date",
                f"pass the flags with which {display_path(marked, root)} was built, such as --preset",
            )
        return None

    def _variants(self, path: Path) -> list[Variant]:
        """Return the variants that may have made a file: the configured, the built, and then all that it could name."""
        name = display_path(path, self._session.root)
        features = sorted(each for each in self._planner.project.features() if each in name)
        sets = (each for size in range(len(features) + 1) for each in itertools.combinations(features, size))
        axes = Axes(**{axis: tuple(values) for axis, values in AXES.items()})
        possible = [variant for each in sets for variant in matrix(axes, each) if not never_supported(variant)]
        # What a folder's name leaves open, as `out/{abi}` does, is as in the default variant.
        default = matrix(self._planner.project.settings.default, ())[0]
        possible.sort(key=lambda variant: (variant.os != default.os, variant.lang != default.lang))
        return [*(build.variant for build in self._whole.builds), *sorted(self._built(), key=str), *possible]

    def _unplanned_build(self, variant: Variant) -> Build | None:
        """Return a variant's folders, without probing its toolchain or plugins."""
        project, options = self._planner.project, self._planner.options
        try:
            settings = project.settings_for(variant, self._planner.machine, options.defines, None, options.preset)
        except CrossError:
            return None
        source, folder = Path(settings.cmake.source), Path(settings.cmake.build_dir)
        return Build(variant=variant, settings=settings, root=project.root, source=source, folder=folder)

    def _built(self) -> set[Variant]:
        names = (path.name for path in (self._session.state / codemodel.KIND).glob("*"))
        # In a file's name, the @ before a preset has become an underscore.
        starts = {name[:at] for name in names for at, sign in enumerate(f"{name}_") if sign == "_"}
        return {variant for name in starts if (variant := parse_variant(name, self._planner.project.features()))}

    @cached_property
    def _whole(self) -> Plan:
        return self._planner.plan(self._planner.configured_verbs(), lenient=True)

    def _each_plan(self, asked: Sequence[str]) -> Iterator[tuple[str, Plan]]:
        for verb_name in dict.fromkeys((*asked, *self._planner.verbs, *self._planner.project.settings.jobs)):
            yield verb_name, self._planner.plan([verb_name], lenient=True)
