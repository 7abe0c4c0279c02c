"""Applying every audit rule to a set of files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from doit_cross.audit.contents import read_file_sets
from doit_cross.audit.policy import Listed, Policy, Report, Waived, matches
from doit_cross.audit.rules import files, jni, linking, min_os, page_size, relocatable
from doit_cross.audit.rules.context import Defect, RuleContext, Undecided, Verdicts
from doit_cross.audit.rules.duplicates import duplicates
from doit_cross.audit.sysroots import Sysroots
from doit_cross.audit.targets import abi_name
from doit_cross.config.release import Rule, Waiver, byte_count
from doit_cross.model.results import Finding

RULES: dict[Rule, Callable[[RuleContext], Verdicts]] = {
    "abi": files.abi,
    "page-size": page_size.page_size,
    "soname": files.soname,
    "needed": linking.needed,
    "unresolved": linking.unresolved,
    "textrel": files.textrel,
    "rpath": files.rpath,
    "exec-stack": files.exec_stack,
    "api-floor": min_os.api_floor,
    "glibc-floor": min_os.glibc_floor,
    "stl": linking.stl,
    "jni": jni.jni,
    "debug-info": files.debug_info,
    "relocatable": relocatable.relocatable,
    "size": files.size,
    "unreadable": files.unreadable,
}


def audit(paths: Iterable[tuple[str, Path]], policy: Policy) -> Report:
    """Check files, folders and archives. Each comes with the name that the report gives it."""
    paths = list(paths)
    report, sysroots = Report(), Sysroots(policy)
    max_bytes = byte_count(policy.settings.max_unpacked)
    file_sets = read_file_sets(paths, max_bytes, must_be_binary=not policy.is_own_package)
    natives = {method for file_set in file_sets if file_set.binaries for _, method in file_set.natives}
    contexts = [RuleContext(file_set, policy, sysroots, natives) for file_set in file_sets]
    across_sets = list(duplicates(contexts))
    for context in contexts:
        file_set = context.file_set
        whole = file_set.package or (paths[0][0] if len(paths) == 1 else ".")
        _apply_rules(context, whole, [(rule, defect) for each, rule, defect in across_sets if each is context], report)
        report.native_methods += len(file_set.natives)
        for binary in file_set.binaries:
            elf = binary.elf
            glibc = min_os.dotted(max(min_os.glibc_needs(elf).values(), default=()))
            listed = Listed(binary.path, file_set.package, binary.size, abi_name(elf), elf.soname, elf.needed, glibc)
            report.binaries.append(listed)
    return report


def _apply_rules(
    context: RuleContext, whole: str, verdicts: list[tuple[str, Defect | Undecided]], report: Report
) -> None:
    verdicts += [(str(rule), verdict) for rule, check in RULES.items() for verdict in check(context)]
    verdicts += [(each.rule, Undecided(each.file, each.message)) for each in context.file_set.unchecked]
    add_verdicts(report, verdicts, context.file_set.package, whole, context.settings.waive)


def add_verdicts(
    report: Report, verdicts: list[tuple[str, Defect | Undecided]], package: str, whole: str, waivers: Sequence[Waiver]
) -> None:
    """Add each rule's verdicts on one package to a report. `whole` is the file of a verdict that names none."""
    for rule, verdict in dict.fromkeys(verdicts):
        file = verdict.file or whole
        message = f"{verdict.message} (in {package})" if package and verdict.file else verdict.message
        reasons = [
            waiver.reason
            for waiver in waivers
            if waiver.rule == rule and matches(file, [waiver.file]) and matches(package or file, [waiver.package])
        ]
        if isinstance(verdict, Undecided):
            report.unchecked.append(Finding(rule, file, message))
        elif reasons:
            report.waived.append(Waived(rule, file, message, reasons[0]))
        else:
            report.findings.append(Finding(rule, file, message))
