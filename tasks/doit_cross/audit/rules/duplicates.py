"""The rule that one name stands for one library, across all that is audited together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from doit_cross.audit.contents import AuditedBinary
from doit_cross.audit.rules.context import Defect, RuleContext
from doit_cross.audit.systems import CXX_RUNTIMES
from doit_cross.config.release import Rule


def duplicates(contexts: Sequence[RuleContext]) -> Iterator[tuple[RuleContext, Rule, Defect]]:
    """Find libraries that share a name and a platform, and differ. A process, or an app, gets only one of them."""
    copies = defaultdict[object, list[tuple[RuleContext, AuditedBinary]]](list)
    for context in contexts:
        for binary, target in context.loadables():
            name = binary.elf.soname or binary.path.rpartition("/")[2]
            if binary.elf.is_library and not context.is_module(binary) and "/glibc-hwcaps/" not in binary.path:
                copies[name, binary.elf.architecture, target.system, target.is_musl].append((context, binary))
    for (first_context, first), *others in copies.values():
        for context, binary in others:
            if binary.elf.loaded_digest != first.elf.loaded_digest:
                package = first_context.file_set.package
                where = f"{first.path} in {package}" if package else first.path
                is_runtime = bool({binary.elf.soname, *binary.names} & CXX_RUNTIMES)
                remedy = "build both with one toolchain" if is_runtime else "ship one of them, or give one another name"
                problem = f"it differs from {where}, and whatever loads both gets only one: {remedy}"
                yield context, "stl" if is_runtime else "duplicate", Defect(binary.path, problem)
