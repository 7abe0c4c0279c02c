"""The `ninja` step of a run that may need no build: `--list`, or a shard that turns out to be empty."""

import os
import re

from doit_cross.config.resolved import Suite
from doit_cross.executor.discovery.selection import selected_groups
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.suite import known_test_list
from doit_cross.state.step_context import StepContext
from doit_cross.steps.compile import CompileStep
from doit_cross.steps.job_slots import JobSlots
from doit_cross.system.files import read_or_empty


class CompileForTestsStep(CompileStep, frozen=True, kw_only=True):
    """A compile step that only tests need. It builds nothing if it is certain that none of them will run."""

    def reasons(self, context: StepContext) -> list[str]:
        return super().reasons(context) if self._is_needed(context) else []

    def run(self, context: StepContext) -> None:
        if self._is_needed(context):
            super().run(context)
        else:
            context.session.service(JobSlots).finished.add(self.build.name)

    def _is_needed(self, context: StepContext) -> bool:
        options = context.session.options
        for suite in self.suites:
            test_list = known_test_list(context.session, suite)
            if test_list is None or _build_may_change(test_list, suite):
                return True
            has_hooks = test_list.listing.pre_test or test_list.listing.post_test
            if not options.list_tests and (has_hooks or selected_groups(test_list, suite, options)):
                return True
        return not self.suites  # such a step builds the programs that generate code on a device


def _build_may_change(test_list: TestList, suite: Suite) -> bool:
    """Return whether building may change the selection. Tests are discovered through files that CTest includes."""
    build = suite.build
    if test_list.listing.inputs is None or test_list.unlisted:
        return True
    if build.settings.run.list_file or any(each.list_file for each in suite.selections):
        return True
    read = (key[1:] for key in test_list.listing.inputs)
    lists = [build.root / path for path in read if os.path.basename(path) == "CTestTestfile.cmake"]
    return not lists or any(re.search(rb"(?mi)^\s*include\s*\(", read_or_empty(path)) for path in lists)
