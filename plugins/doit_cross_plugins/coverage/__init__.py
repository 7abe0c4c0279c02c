"""Coverage, with gcc and clang. Both write gcov's format, so gcovr makes every report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from doit_cross.api import RESULTS, Additions, Finishing, Plugin, Target, Verb


@dataclass(frozen=True, kw_only=True)
class Coverage(Plugin):
    """Counting which lines the tests run."""

    include: tuple[str, ...] = ()
    """The files and folders to report on. By default, all of `cmake.source` but its build folders."""
    exclude: tuple[str, ...] = ()
    """Files and folders to leave out, such as `tests`. A `*` stands for any text."""
    gcov: str = ""
    """The command that reads the counts. By default the compiler's own `gcov`, or `llvm-cov gcov`."""
    fail_under: float = 0
    """The percentage of lines below which `doit coverage` fails."""

    verbs = (Verb("coverage", "test", "run the tests instrumented, and write build/coverage/"),)

    def plan(self, variant: Target, probed: None) -> Additions:
        # The runtime puts each object's counts at that object's whole path below GCOV_PREFIX.
        env = {"GCOV_PREFIX": RESULTS, "GCOV_PREFIX_STRIP": "0"}
        true_paths = f"-fdebug-prefix-map={variant.root}/={variant.root}/"  # clang takes the sources' names from there
        dump = ("-include", str(Path(__file__).with_name("dump_at_exit.h"))) if variant.os == "android" else ()
        return Additions(
            compile_flags=("--coverage", true_paths, *dump),
            clang_flags=("-fdebug-compilation-dir", "/"),  # or it names a source in the build folder from there
            link_flags=("--coverage",),
            env=env,
        )

    def finish(self, variants: Sequence[Target], probed: None, services: Finishing) -> None:
        from doit_cross_plugins.coverage.report import write_reports

        write_reports(self, variants, services)
