"""Running CTest to list the tests, and watching what that run depends on."""

import contextlib
import glob
import json
import os
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Failed
from doit_cross.observe.footprint import View
from doit_cross.observe.inputs import CONTENT, IMPLICIT_VARIABLES, WITHHELD
from doit_cross.observe.logs import LogReader
from doit_cross.observe.watcher import Watcher
from doit_cross.state.ownership import remove_if_ours
from doit_cross.state.session import Session
from doit_cross.system.files import display_path, is_within
from doit_cross.system.processes import Captured, capture

_CASE_LISTS = "ctest-case-lists"


class CTestLister:
    """A runner of `ctest --show-only`."""

    def __init__(self, session: Session, build: Build, codemodel: CodeModel, scratch: Path) -> None:
        self.session, self.build, self.scratch = session, build, scratch
        self.codemodel = codemodel
        self.inputs: dict[str, str] | None = None
        """The state of what the last run used, or None if it could not be watched."""

    def list_tests(self, settings: Iterable[str], variables: Mapping[str, str]) -> Any:
        """Return the tests. `settings` are inputs too, and `variables` are added to CTest's environment."""
        answer = self._run(settings, variables)
        if answer.code or not (start := re.search(r"(?m)^\{\s*\"backtraceGraph", answer.out)):
            said = (answer.err or answer.out).strip()[-2000:]
            raise Failed(f"CTest cannot list the tests: {said}", f"try ctest -N in {self.build.folder}")
        return json.loads(answer.out[start.start() :])["tests"]

    def _run(self, settings: Iterable[str], variables: Mapping[str, str]) -> Captured:
        session, watcher = self.session, Watcher(self.session, f"ctest.{self.build.name}", self.build.folder)
        self.drop_case_lists()
        env = dict.fromkeys(filter(WITHHELD.fullmatch, os.environ)) | {"DOIT_CROSS_BUILD": str(self.build.folder)}
        argv = [self.codemodel.tools.get("CMAKE_CTEST_COMMAND", "ctest"), "--show-only=json-v1"]
        with watcher.watching({}) as launcher:
            began = time.time_ns()
            answer = capture(argv, cwd=self.scratch, env={**env, **launcher.env, **variables})
            reader = LogReader(watcher, View.of_clean_run(session))
            job = next(reader.jobs(), None)
            watcher.clear()
            self.inputs = None
            if job and not job.unwatched:
                keys = {
                    *job.inputs,
                    IMPLICIT_VARIABLES,
                    *(CONTENT + display_path(each, session.root) for each in settings),
                }
                self.inputs = reader.states(keys, began)
        real = os.path.realpath(self.build.folder)
        written = (each for each in job.written if each.endswith(".cmake")) if job else ()
        lists = (each for each in written if is_within(os.path.realpath(each), real))
        session.store.write(_CASE_LISTS, self.build.name, session.digests.of_all(lists), only_here=True)
        return answer

    def drop_case_lists(self) -> None:
        """Make PRE_TEST discovery ask again. It keeps a list of cases in the build folder, and trusts its mtime."""
        if made := self.session.store.read(_CASE_LISTS, self.build.name, dict[str, str]):
            remove_if_ours(self.session, made, [self.build.folder])
        # A list that someone's own run of CTest wrote counts as old once the file that includes it is newer.
        for folder in self.codemodel.folders:
            for name in glob.glob("*_include*.cmake", root_dir=folder):
                with contextlib.suppress(OSError):
                    os.utime(f"{folder}/{name}")
