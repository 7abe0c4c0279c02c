"""Checking an SDK against its layout, and gathering what tests need of it."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from doit_cross.api import Action, Services, Target, Unavailable
from doit_cross_plugins.common import emptied, fill, workspace
from doit_cross_plugins.npu.layout import SdkLayout


@dataclass(frozen=True)
class Sdk:
    """A vendor's SDK on disk, as one variant uses it."""

    root: Path
    layout: SdkLayout
    generation: str
    variant: Target

    @property
    def include(self) -> Path:
        return self.root / self.layout.include

    @property
    def lib(self) -> Path:
        return self.root / (self.layout.lib_for(self.variant) or "")

    @property
    def gathered_libraries(self) -> Path:
        return workspace(self.variant, "npu") / "lib"

    @property
    def gathered_dsp_files(self) -> Path:
        return workspace(self.variant, "npu") / "dsp"

    def action(self) -> Action:
        """Return the action that checks the SDK and gathers the files that tests need."""
        dsp_sources = (self._before_glob(pattern) for pattern in self._filled(self.layout.dsp_files))
        return Action(
            name=f"npu_sdk:{self.variant.name}",
            inputs=(self.include, self.lib, *dsp_sources),
            outputs=(self.gathered_libraries, self.gathered_dsp_files),
            facts={
                "the layout": f"{self.layout} {self.generation}",
                "the API level": str(self.variant.api_level),
            },
            then=self._gather,
            requires={self.root: f"set plugins.npu.sdk to the {self.layout.title} SDK's folder, or fetch it there"},
        )

    def _gather(self, services: Services) -> None:
        layout = self.layout
        self._required(self.include, layout.headers)
        libraries = self._required(self.lib, layout.libraries)
        libraries += [path for name in self._filled(layout.optional_libraries) for path in self.lib.glob(name)]
        for library in libraries:
            self._check(library)
        dsp_files = self._required(self.root, layout.dsp_files)
        for files, folder in ((libraries, self.gathered_libraries), (dsp_files, self.gathered_dsp_files)):
            emptied(folder)
            for file in files:
                shutil.copyfile(file, folder / file.name)

    def _required(self, folder: Path, patterns: Iterable[str]) -> list[Path]:
        files = []
        for pattern in self._filled(patterns):
            if not (found := sorted(path for path in folder.glob(pattern) if path.is_file())):
                remedy = "restore the SDK, or check plugins.npu.sdk and plugins.npu.layout"
                raise Unavailable(f"the {self.layout.title} SDK lacks {folder / pattern}", remedy)
            files += found
        return files

    def _check(self, library: Path) -> None:
        from doit_cross_plugins.binaries import android_api_of, machine_for, machine_of

        found, wanted = machine_of(library), machine_for(self.variant)
        if found != wanted:
            what = f"is for {found}" if found else "is not an ELF library"
            raise Unavailable(f"{library} {what}, and {self.variant.name} needs {wanted}", "get the SDK for that ABI")
        floor, level = android_api_of(library), self.variant.api_level
        if floor and level and floor > level:
            raise Unavailable(
                f"{library} needs API level {floor}, and {self.variant.name} is built for {level}",
                f"set android.api_level = {floor}",
            )

    def _filled(self, patterns: Iterable[str]) -> list[str]:
        return [fill(pattern, {"generation": self.generation}) for pattern in patterns]

    def _before_glob(self, pattern: str) -> Path:
        path = self.root
        for part in Path(pattern).parts:
            if set(part) & set("*?["):
                break
            path /= part
        return path
