"""The command-line flags of doit-cross, and their conversion to `Options`."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from doit_cross.model.device import invalid_device
from doit_cross.model.errors import UsageError
from doit_cross.model.options import Options, Selection
from doit_cross.system.files import resolve


class Flag(NamedTuple):
    """The help for one command-line flag."""

    value: str
    """The form of the flag's value, such as `FILE`. It is empty for a switch."""
    help: str


FLAGS = {
    "arm_os": Flag("android|armlinux|host", "the system; commas give a matrix"),
    "arm_abi": Flag("armv8|armv7|armv7hf", "the ABI; the NDK's names work too"),
    "arm_lang": Flag("gcc|clang", "the compiler"),
    "with": Flag("FEATURE", "switch on a plugin, or one of [features]"),
    "variant": Flag("NAME", "of the variants that the verbs take, keep only these"),
    "preset": Flag("NAME", "a configure preset of CMakePresets.json or CMakeUserPresets.json"),
    "define": Flag("NAME=VALUE", "a CMake define, over the configuration's"),
    "test_name": Flag("A,B", "select tests by exact name or glob"),
    "tests": Flag("FILE", "select the tests that a file names, one a line"),
    "label": Flag("A,B", "select tests by CTest label"),
    "device": Flag("DEVICE", "qemu, qemu:CPU, local, adb, adb:SERIAL or ssh:HOST; repeat it for a pool"),
    "arm_port": Flag("PORT", "the same as --device=adb:emulator-PORT"),
    "adb_port_number": Flag("PORT", "the same as --arm_port"),
    "each_device": Flag("", "run every test once on each kind of device in the pool"),
    "rerun": Flag("", "run the tests even where a pass is on record"),
    "retries": Flag("N", "retry a failed test; one that then passes is flaky"),
    "repeat": Flag("N", "run each test N times; it passes only if every run does"),
    "maxfail": Flag("N", "start no test after N have failed"),
    "wrapper": Flag("COMMAND", "start each test, or exec's program, under this command of the device's"),
    "shard": Flag("I/N", "take one stable slice of the tests"),
    "timings": Flag("FILE", "with --shard: balance the slices by the times in an earlier summary"),
    "list": Flag("", "print the selected tests' names, and run none"),
    "archive": Flag("FILE", "pack_tests: the file to write; on a test verb: take the build from it"),
    "offline": Flag("", "fetch from the download cache alone, and ask no server about branches"),
    "dry_run": Flag("", "print the steps and commands, and write only the summary"),
    "watch": Flag("", "run again whenever a source changes"),
    "summary": Flag("FILE", "write the results as JSON"),
    "junit": Flag("FILE", "write the results as JUnit XML"),
    "report": Flag("FILE", "write the results as one HTML page"),
    "program": Flag("TARGET", "exec, bench, profile, debug: the CMake target to run"),
    "baseline": Flag("REF|FILE", "compare with a git revision; bench: or a summary; publish: or a package"),
    "packages": Flag("FOLDER", "upload: send the packages that another job audited, and build nothing"),
    "since": Flag("REF", "check_need_ci: decide from the paths changed since"),
    "print": Flag("", "check_need_ci: say true or false, and exit 0"),
    "format": Flag("NAME", "ci_matrix: github or azure; graph: text, dot or mermaid"),
    "stage": Flag("I/N", "ci_matrix: only the jobs of stage I, in a pipeline of N stages"),
    "update": Flag("", "fetch, check_updates: move the pins"),
    "install_prefix": Flag("FOLDER", "build_wheel: also install the wheel there"),
}
Given = Sequence[tuple[str, str | None]]
"""Flags in the order typed, each with its value if it had one."""


def flag_name(name: str) -> str:
    return "--dry-run" if name == "dry_run" else f"--{name}"


def flags_help() -> str:
    usages = {f"{flag_name(name)}={flag.value}".rstrip("="): flag.help for name, flag in FLAGS.items()}
    usages["-- ARG..."] = "further arguments for each selected test, or for the program"
    return "\n".join(f"  {usage:32} {text}" for usage, text in usages.items())


def report_options(given: Given, folder: Path) -> Options:
    """Return only the report paths. This never fails, so that a run with a bad flag still replaces old reports."""
    last = dict(given)
    summary, junit, report = (
        resolve(folder, path) if (path := last.get(name)) else None for name in ("summary", "junit", "report")
    )
    if "dry_run" in last:
        return Options(summary=summary, dry_run=True)
    return Options(summary=summary, junit=junit, report=report)


def parse_options(given: Given, folder: Path, arguments: Sequence[str] = ()) -> Options:
    """Convert flags to `Options`. Paths are relative to `folder`, where the command was typed."""
    values: dict[str, list[str]] = {name: [] for name in FLAGS}
    for name, value in given:
        values[name].append(_checked(name, value))

    def listed(*names: str) -> tuple[str, ...]:
        parts = (part.strip() for name in names for value in values[name] for part in value.split(","))
        return tuple(dict.fromkeys(filter(None, parts)))

    def last(name: str) -> str:
        return values[name][-1] if values[name] else ""

    if len(set(values["tests"])) > 1:
        raise UsageError("--tests was given twice", "join the two lists in one file")
    list_file, prefix = (str(resolve(folder, last(name))) if last(name) else "" for name in ("tests", "install_prefix"))
    ports = (f"adb:emulator-{_number('arm_port', port)}" for port in listed("arm_port", "adb_port_number"))
    # In `qemu:max,sve=off` the comma is qemu's own.
    devices = filter(None, (part.strip() for value in values["device"] for part in re.split(r",(?![\w-]+=)", value)))
    reports = report_options(given, folder)
    return Options(
        arm_os=listed("arm_os"),
        arm_abi=listed("arm_abi"),
        arm_lang=listed("arm_lang"),
        features=listed("with"),
        only_variants=listed("variant"),
        preset=last("preset"),
        defines=dict(map(_define, values["define"])),
        selection=Selection(
            names=listed("test_name"), typed=tuple(values["test_name"]), list_file=list_file, labels=listed("label")
        ),
        arguments=tuple(arguments),
        wrapper=_wrapper(last("wrapper"), folder) if values["wrapper"] else (),
        devices=tuple(dict.fromkeys((*map(_device, devices), *ports))),
        each_device=bool(values["each_device"]),
        rerun=bool(values["rerun"]),
        retries=_number("retries", last("retries")) if values["retries"] else None,
        repeat=_number("repeat", last("repeat"), least=1) if values["repeat"] else 1,
        maxfail=_number("maxfail", last("maxfail")) if values["maxfail"] else 0,
        shard=_part("shard", last("shard")) if values["shard"] else None,
        timings=resolve(folder, last("timings")) if values["timings"] else None,
        list_tests=bool(values["list"]),
        packages=resolve(folder, last("packages")) if values["packages"] else None,
        archive=resolve(folder, last("archive")) if values["archive"] else None,
        offline=bool(values["offline"]),
        dry_run=reports.dry_run,
        watch=bool(values["watch"]),
        summary=reports.summary,
        junit=reports.junit,
        report=reports.report,
        program=last("program"),
        baseline=str(file) if (file := resolve(folder, last("baseline"))).is_file() else last("baseline"),
        typed_in=folder,
        since=last("since"),
        print_answer=bool(values["print"]),
        format=last("format"),
        stage=_part("stage", last("stage")) if values["stage"] else None,
        update=bool(values["update"]),
        install_prefix=prefix,
    )


def _checked(name: str, value: str | None) -> str:
    expected = FLAGS[name].value
    if not expected and value is not None:
        raise UsageError(f"{flag_name(name)} takes no value", f"write {flag_name(name)} alone, or leave it out")
    if expected and not (value or "").replace(",", " ").strip():
        raise UsageError(f"{flag_name(name)} needs a value", f"write {flag_name(name)}={expected}")
    return value or ""


def _number(name: str, text: str, least: int = 0) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or int(text) < least:
        raise UsageError(f"--{name} cannot be {text}", f"give a whole number, {least} or more")
    return int(text)


def _part(name: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--{name} cannot be {text}", f"write --{name}=I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


def _define(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise UsageError(f"--define cannot be {text}", "write --define=NAME=VALUE")
    return name.strip(), value


def _wrapper(text: str, folder: Path) -> tuple[str, ...]:
    try:
        name, *arguments = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--wrapper cannot be {text}: {str(error).lower()}", "quote it as for a shell") from None
    if not name:
        raise UsageError(f"--wrapper cannot be {text}", "begin with the name of a program")
    return (str(resolve(folder, name)) if "/" in name else name, *arguments)


def _device(text: str) -> str:
    if typo := invalid_device([text]):
        raise UsageError(f"--device cannot be {text}", typo[1])
    return text
