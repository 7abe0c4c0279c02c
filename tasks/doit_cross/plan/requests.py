"""Works out what a verb or job requests, after flags and configuration are applied."""

from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.config.jobs import Axes, VerbChoices
from doit_cross.config.settings import Settings
from doit_cross.model.errors import UsageError
from doit_cross.model.options import Options, Selection
from doit_cross.model.variant import Variant
from doit_cross.plan.variants import AXES, axis_values, matrix
from doit_cross.plan.verbs import BUILT_IN, Verbs, VerbSpec

_Call = tuple[str, VerbChoices]


class Request(Struct, frozen=True, kw_only=True):
    """One verb, with the variants, targets, tests and devices that it applies to."""

    name: str
    verb: VerbSpec
    variants: tuple[Variant, ...]
    targets: tuple[str, ...] | None = None
    selection: Selection = Selection()
    devices: tuple[str, ...] = ()
    program: str = ""
    generate: tuple[str, ...] = ()


class Requests:
    """The expansion of verbs and jobs into requests."""

    def __init__(self, settings: Settings, verbs: Verbs, options: Options, user_tasks: Collection[str]) -> None:
        self._settings, self._verbs, self._options, self._user_tasks = settings, verbs, options, user_tasks
        self._flags = {axis: axis_values(axis, getattr(options, axis)) for axis in AXES}

    def of(self, called: str) -> tuple[list[Request], list[str]]:
        """Return the requests of a verb or job, and the names of the other tasks that it calls."""
        verbs, tasks = self._verbs_and_tasks(called)
        # A flag that names values of a job's matrix selects them. Any other flag replaces that axis.
        picking = {
            axis
            for axis, flagged in self._flags.items()
            if any(set(flagged) & set(axis_values(axis, getattr(choices, axis))) for _, choices in verbs)
        }
        requests = [self._request(name, choices, picking) for name, choices in verbs]
        return requests, [name for name, _ in tasks]

    def of_task(self, name: str, choices: VerbChoices | None = None) -> Request:
        """Return the request of a user's task, which takes its variants and devices as `exec` does."""
        return replace(self._request("exec", choices or VerbChoices(), set(), BUILT_IN["exec"]), name=name, program="")

    def of_built_in(self, name: str) -> Request:
        """Return the request of our own verb, even if a user's task or job has its name."""
        return self._request(name, VerbChoices(), set(), BUILT_IN[name])

    def of_tasks_in(self, called: str) -> list[Request]:
        """Return the requests of the users' tasks to which a job gives a step with choices of their own."""
        verbs, tasks = self._verbs_and_tasks(called)
        of_verbs = [choices for name, choices in verbs if self._verbs[name].has_variants]
        return [self.of_task(name, choices) for name, choices in tasks if choices not in (VerbChoices(), *of_verbs)]

    def for_variant(self, name: str, variant: Variant) -> Request:
        """Return the request that a verb would make for this variant alone."""
        return replace(self._request(name, VerbChoices(), set()), variants=(variant,))

    def _verbs_and_tasks(self, called: str) -> tuple[list[_Call], list[_Call]]:
        """Split what a verb or job calls. In a job, as on the command line, a user's task wins over a verb."""
        hiding = self._user_tasks if called in self._settings.jobs else ()
        verbs: list[_Call] = []
        tasks: list[_Call] = []
        for name, choices in self._calls(called, VerbChoices(), ()):
            is_verb = name not in hiding and name in self._verbs
            (verbs if is_verb else tasks).append((name, choices))
        return verbs, tasks

    def _calls(self, called: str, choices: VerbChoices, within: tuple[str, ...]) -> Iterator[_Call]:
        job = self._settings.jobs.get(called)
        if job is None or (called in within and called in self._verbs):  # a job may wrap the verb that it hides
            yield called, choices
        elif called in within:
            raise UsageError(
                f"the job {called} calls itself: {' > '.join((*within, called))}", "remove the dependency cycle"
            )
        else:
            for step in job.steps:
                for verb in step.verbs:
                    yield from self._calls(verb, _merge_choices(choices, step), (*within, called))

    def _request(self, name: str, of_job: VerbChoices, picking: set[str], verb: VerbSpec | None = None) -> Request:
        verb, options = verb or self._verbs[name], self._options
        choices = _merge_choices(of_job, self._settings.verbs.get(name, VerbChoices()))
        if verb.tries_package:
            choices = _merge_choices(choices, self._settings.verbs.get("publish", VerbChoices()))
        if verb.goal == "pack":
            choices = _merge_choices(choices, self._settings.verbs.get("test_arm", VerbChoices()))
        by_flags = not options.selection.is_everything
        selection = options.selection if by_flags else Selection(names=choices.test_name, labels=choices.label)
        variants = self._variants(verb, choices, {axis for axis in picking if getattr(of_job, axis)})
        return Request(
            name=name,
            verb=verb,
            variants=tuple(each for each in variants if each.name in (options.only_variants or [each.name])),
            targets=choices.targets,
            selection=replace(selection, exclude=choices.exclude),
            devices=choices.device or ("local",) if verb.system == "host" else options.devices or choices.device,
            program=options.program or choices.program,
            generate=choices.generate,
        )

    def _variants(self, verb: VerbSpec, choices: VerbChoices, picking: set[str]) -> list[Variant]:
        features = [*choices.features, *self._options.features, *filter(None, [verb.feature])]
        if verb.system == "host":
            return matrix(Axes(arm_os=("host",), arm_lang=choices.arm_lang), features)
        axes = {}
        for axis, flagged in self._flags.items():
            own = axis_values(axis, getattr(choices, axis) or getattr(self._settings.default, axis))
            axes[axis] = tuple(value for value in own if value in flagged) if axis in picking else flagged or own
            if axis in picking and not axes[axis]:
                return []
        return matrix(Axes(**axes | ({"arm_os": (verb.system,)} if verb.system else {})), features)


def _merge_choices(first: VerbChoices, second: VerbChoices) -> VerbChoices:
    nothing = VerbChoices()
    merged = {
        field: getattr(first if getattr(first, field) != getattr(nothing, field) else second, field)
        for field in VerbChoices.__struct_fields__
    }
    return replace(VerbChoices(**merged), features=(*first.features, *second.features))
