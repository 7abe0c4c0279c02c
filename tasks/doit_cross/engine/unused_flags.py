"""Finds the flags that no verb of a run uses, so that none is ignored in silence."""

from collections.abc import Iterable, Iterator

from doit_cross.engine.flags import flag_name
from doit_cross.plan.requests import Request

# A verb is known here by its name and its goal. A plugin's verb is also `plugin`, and a user's task is `task`.
_TESTS = {"test", "test_package", "debug"}
_DEVICES = {*_TESTS, "push", "run", "task", "doctor", "devices"}
_BUILDS = {*_DEVICES, "build", "pack", "publish", "package"}
_VARIANTS = {*_BUILDS, "fetch", "generate", "configure", "ci_matrix"}
_USES = (
    ("arm_os arm_abi arm_lang with variant preset define", _VARIANTS, "verbs that build"),
    ("test_name tests label", _BUILDS, "verbs that build or test"),
    ("device arm_port adb_port_number", _BUILDS, "verbs that run programs"),
    ("shard timings", {*_TESTS, "push", "build"}, "verbs that test"),
    ("rerun retries repeat maxfail each_device", _TESTS, "verbs that test"),
    ("wrapper", {"test", "exec", "task"}, "exec and verbs that test"),
    ("archive", {"pack", "test", "push"}, "pack_tests and verbs that test"),
    ("program", {"run", "debug"}, "exec, and verbs like it"),
    ("baseline", {"plugin", "publish"}, "bench and verbs that pack"),
    ("install_prefix", {"plugin"}, "build_wheel"),
    ("packages", {"upload"}, "upload"),
    ("since print", {"check_need_ci"}, "check_need_ci"),
    ("format", {"ci_matrix", "graph"}, "ci_matrix and graph"),
    ("stage", {"ci_matrix"}, "ci_matrix"),
    ("update", {*_VARIANTS, "check_updates"}, "fetch and check_updates"),
)


def unused_flags(given: Iterable[str], requests: Iterable[Request], other_verbs: Iterable[str]) -> Iterator[str]:
    """Yield a note for each flag that has no effect."""
    flags, verbs = set(given), set(other_verbs)
    for request in requests:
        verbs.update((request.name, request.verb.goal))
        if request.verb.feature:
            verbs.add("plugin")
    for names, users, purpose in _USES:
        for name in names.split():
            if name in flags and verbs.isdisjoint(users):
                yield f"{flag_name(name)} has no effect in this run: it is for {purpose}"
            elif name == "timings" and name in flags and "shard" not in flags:
                yield "--timings has no effect without --shard"
