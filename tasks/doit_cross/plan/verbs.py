"""The verbs of a project: the built-in ones, those of plugins, and its jobs."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct

from doit_cross.config.plugins import gives_way, installed_plugins, plugin_class
from doit_cross.config.settings import Settings
from doit_cross.model.errors import UsageError, did_you_mean

Goal = Literal[
    "fetch", "generate", "configure", "build", "push", "test", "pack", "run", "publish", "package", "upload", "style"
]


class VerbSpec(Struct, frozen=True):
    """The definition of a verb: its goal, its help, and what it implies."""

    goal: Goal
    help: str
    system: str = ""
    """The system that the verb always targets, if any."""
    feature: str = ""
    """The feature that the verb switches on. For a plugin's verb, this is the plugin."""
    only_named: bool = False
    tries_package: bool = False
    not_on_qemu: str = ""

    @property
    def has_variants(self) -> bool:
        return self.goal not in ("upload", "style")

    @property
    def takes_wrapper(self) -> bool:
        return self.goal == "test" or (self.goal == "run" and not self.feature)


BUILT_IN = {
    "fetch": VerbSpec("fetch", "get third-party sources, models and SDKs"),
    "gen_code": VerbSpec("generate", "prepare generated sources"),
    "cmake_arm": VerbSpec("configure", "configure the ARM variants"),
    "cmake_x86": VerbSpec("configure", "configure for this host", "host"),
    "cmake_cuda": VerbSpec("configure", "configure for this host, with the CUDA defines", "host", "cuda"),
    "build": VerbSpec("build", "compile"),
    "build_arm": VerbSpec("build", "compile the ARM variants"),
    "build_single": VerbSpec("build", "compile only the targets that --test_name names", only_named=True),
    "push": VerbSpec("push", "stage the selected tests on the device"),
    "test_arm": VerbSpec("test", "run the tests of the ARM variants"),
    "test_arm_android": VerbSpec("test", "run the tests on Android", "android"),
    "test_server": VerbSpec("test", "run the tests on this host", "host"),
    "pack_tests": VerbSpec("pack", "build, and write all that the tests need into the file that --archive names"),
    "exec": VerbSpec("run", "run the program that --program names on the device"),
    "publish": VerbSpec("publish", "pack and audit an archive into dist/"),
    "test_package": VerbSpec("publish", "unpack the archive elsewhere, and try it on the device", tries_package=True),
    "upload": VerbSpec("upload", "send the packages out"),
    "check_style": VerbSpec("style", "run the configured style command"),
}
_GIVE_WAY = ("test_package", "exec")
"""The verbs that a plugin may define too, as it may be older than they are."""
STAGES: dict[str, Goal] = {"cmake": "configure", "ninja": "build", "push": "push", "run": "test", "publish": "publish"}
"""The goal of each step that is named STAGE:VARIANT."""

CHECKS = {
    "check_need_ci": "exit 0 where CI is needed, else 1",
    "check_updates": "report newer releases of git sources; --update moves the pins",
}
"""Verbs that run before any step. The run continues only if they exit with 0."""
QUERIES = {
    "why": "say what the verbs after it would rerun, and why",
    "graph": "draw the steps of the verbs after it, stale ones marked",
    "doctor": "check the tools, SDKs and devices that the configuration needs",
    "devices": "list the devices, and what each can run",
    "ci_matrix": "print the jobs as a CI matrix",
    "debug": "start the test of --test_name, or the program of --program, under a debugger",
}
"""Verbs that answer a question about the other verbs on the command line."""


class Verbs(Mapping[str, VerbSpec]):
    """The built-in verbs and the plugins'. The plugins are imported only once a name may be one of theirs."""

    def __getitem__(self, name: str) -> VerbSpec:
        return BUILT_IN[name] if name in BUILT_IN and name not in _GIVE_WAY else self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @functools.cached_property
    def _all(self) -> dict[str, VerbSpec]:
        verbs = dict(BUILT_IN)
        for name in sorted(installed_plugins(), key=lambda name: (not gives_way(name), name)):
            for verb in plugin_class(name).verbs:
                taken = verbs.get(verb.name)
                is_taken = taken and not (gives_way(taken.feature) if taken.feature else verb.name in _GIVE_WAY)
                if is_taken or verb.name in CHECKS or verb.name in QUERIES:
                    raise UsageError(f"the plugin {name} defines the verb {verb.name} a second time", "uninstall it")
                verbs[verb.name] = VerbSpec(verb.goal, verb.help, feature=name, not_on_qemu=verb.not_on_qemu)
        return verbs


def known_verbs(settings: Settings) -> Verbs:
    verbs = Verbs()
    for name in (name for name in settings.verbs if name not in verbs):
        raise UsageError(f"[verbs.{name}] names no verb", did_you_mean(name, verbs))
    for name in settings.jobs:
        if not re.fullmatch(r"\w[\w-]*", name):
            remedy = "use only letters, digits, _ and -, and do not begin with -"
            raise UsageError(f"a job cannot be called {name}", remedy)
    return verbs


def help_lines(settings: Settings, verbs: Verbs) -> dict[str, str]:
    """Return every verb and job, with its line in `doit list`."""
    jobs = {
        name: job.help or f"job: {', '.join(dict.fromkeys(verb for step in job.steps for verb in step.verbs))}"
        for name, job in settings.jobs.items()
    }
    return {name: verb.help for name, verb in verbs.items()} | CHECKS | QUERIES | jobs
