"""`doit-cross audit`: the release checks, on any files."""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.audit.policy import Policy, Report
from doit_cross.config.layers import PROJECT_FILE
from doit_cross.config.release import glibc_version
from doit_cross.config.settings import Settings
from doit_cross.model.errors import CrossError, UsageError, did_you_mean
from doit_cross.model.options import Options
from doit_cross.model.results import StepResult, Summary
from doit_cross.model.variant import ABI_ALIASES, ABIS, SYSTEMS
from doit_cross.reports import write_reports
from doit_cross.reports.text import counted, one_line, size
from doit_cross.reports.totals import unchecked_lines

if TYPE_CHECKING:
    from doit_cross.api import Machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a binary, folder, AAR, APK, jar, wheel or tarball")
    parser.add_argument("--arm_os", "--arm-os", default="", metavar="OS", help=f"one of {', '.join(SYSTEMS)}")
    parser.add_argument("--arm_abi", "--arm-abi", default="", metavar="ABI", help="the ABI, or several with commas")
    parser.add_argument("--min-api", "--min_api", metavar="N", help="the oldest Android API level that must load them")
    parser.add_argument("--max-glibc", "--max_glibc", metavar="X.Y", help="the newest glibc that they may need")
    parser.add_argument("--summary", type=Path, metavar="FILE", help="write the findings there, as JSON")
    parser.add_argument("--list", action="store_true", help="also list each binary, with what it needs")


def run(arguments: argparse.Namespace) -> int:
    """Return the exit code. The summary is written however the audit ends."""
    began, summary = time.monotonic(), Summary()
    try:
        report = _audit(arguments)
        summary.findings, summary.unchecked = report.findings, report.unchecked
        summary.exit_code = 1 if report.findings else 0
        _show(report, with_list=arguments.list)
    except CrossError as error:
        _fail(summary, error)
    summary.seconds = time.monotonic() - began
    status = StepResult(task="audit", status="failed" if summary.exit_code else "ran", seconds=summary.seconds)
    summary.steps = [replace(status, exit_code=summary.exit_code, error="".join(summary.errors))]
    try:
        write_reports(summary, Options(summary=arguments.summary), Path.cwd())
    except CrossError as error:
        _fail(summary, error)
    return summary.exit_code


def _fail(summary: Summary, error: CrossError) -> None:
    summary.exit_code = max(summary.exit_code, error.exit_code)
    summary.errors.append(str(error))
    print("error: " + "\n".join(map(one_line, str(error).split("\n"))), file=sys.stderr)


def _audit(arguments: argparse.Namespace) -> Report:
    from doit_cross.audit.auditor import audit

    policy = _policy(arguments)
    for path in arguments.paths:
        if not os.path.exists(path):
            raise UsageError(f"{path} does not exist", "check the path")
    report = audit([(os.path.normpath(path), Path(path)) for path in arguments.paths], policy)
    if not (report.binaries or report.native_methods or report.findings or report.waived):
        why = "; ".join(f"{each.file}: {each.message}" for each in report.unchecked)
        raise UsageError(f"there is no binary to audit in {', '.join(arguments.paths)}", why or "check the path")
    return report


def _policy(arguments: argparse.Namespace) -> Policy:
    settings, machine = _configuration(Path.cwd())
    audit, system = settings.audit, arguments.arm_os.strip().lower()
    if system and system not in SYSTEMS:
        raise UsageError(f"--arm_os={arguments.arm_os} is not a system", did_you_mean(system, SYSTEMS))
    names = [name.strip().lower() for name in arguments.arm_abi.split(",") if name.strip()]
    abis = tuple(ABI_ALIASES.get(name, name) for name in names)
    for abi in abis:
        if abi not in ABIS:
            raise UsageError(f"--arm_abi={abi} is not an ABI", did_you_mean(abi, [*ABIS, *ABI_ALIASES]))
    if system == "android" and "armv7hf" in abis:
        raise UsageError("Android has no armv7hf ABI", "use --arm_abi=armv7")
    if arguments.min_api is not None:
        level = arguments.min_api.strip().removeprefix("android-")
        if not (level.isascii() and level.isdecimal() and len(level) < 5 and int(level)):
            raise UsageError(f"--min-api={arguments.min_api} is not an API level", "give a number, such as 24")
        audit = replace(audit, min_api=int(level))
    if arguments.max_glibc is not None:
        try:
            glibc_version(arguments.max_glibc)
        except ValueError as error:
            raise UsageError(f"--max-glibc: {error}", "give it as X.Y") from None
        audit = replace(audit, max_glibc=arguments.max_glibc)
    return Policy(settings=audit, os=system, abis=abis, ndk_sysroot=_ndk_sysroot(settings, machine))


def _configuration(root: Path) -> tuple[Settings, "Machine"]:
    """Return the settings of the project in this folder, if there is one, for its waivers and its NDK."""
    from doit_cross.config.project import Project
    from doit_cross.state.digests import Digests
    from doit_cross.state.machine import ThisMachine
    from doit_cross.state.store import STATE_FOLDER, Store

    store = Store(root / STATE_FOLDER, lambda _: None, read_only=True)
    machine = ThisMachine(root, store, Digests(store), placeholders=True)
    has_project = (root / PROJECT_FILE).is_file()
    return Project(root).filled(machine, "audit", "android") if has_project else Settings(), machine


def _ndk_sysroot(settings: Settings, machine: "Machine") -> Path | None:
    from doit_cross.toolchains.ndk import find_ndk

    ndk = find_ndk(settings.android, machine)
    return min(ndk.folder.glob("toolchains/llvm/prebuilt/*/sysroot"), default=None) if ndk else None


def _show(report: Report, *, with_list: bool) -> None:
    lines = []
    for binary in report.binaries if with_list else ():
        needs = [*binary.needed, *([f"glibc {binary.glibc}"] if binary.glibc else [])]
        where = f"{binary.package}!/{binary.file}" if binary.package else binary.file
        lines.append(f"{where}: {binary.machine}, {size(binary.size)}, needs {', '.join(needs) or 'nothing'}")
    lines += unchecked_lines(report.unchecked)
    lines += [f"{each.file}: [{each.rule}] waived: {each.reason or each.message}" for each in report.waived]
    lines += [f"{each.file}: [{each.rule}] {each.message}" for each in report.findings]
    counts = [counted(len(report.findings), "finding")]
    counts += [
        f"{len(each)} {name}" for name, each in (("waived", report.waived), ("not checked", report.unchecked)) if each
    ]
    lines.append(
        f"audited {len(report.binaries)} {'binary' if len(report.binaries) == 1 else 'binaries'}: {', '.join(counts)}"
    )
    print("\n".join(map(one_line, dict.fromkeys(lines))))
