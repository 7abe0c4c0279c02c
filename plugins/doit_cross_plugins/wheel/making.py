"""The actions that make one variant's wheel, and install it."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from doit_cross.api import Action, Command, Failed, Packaging, Target, Unavailable, UsageError
from doit_cross_plugins.common import built_file, built_paths, copy, emptied, named_paths, workspace, write
from doit_cross_plugins.wheel.headers import python_symbols
from doit_cross_plugins.wheel.python import TargetPython


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The plugin's settings for one variant, with paths resolved and placeholders filled in."""

    python: TargetPython
    project: Path
    sources: tuple[Path, ...]
    files: dict[str, str]
    made: str
    runtimes: str
    env: dict[str, str]
    contains: tuple[str, ...]
    check: tuple[str, ...]
    include: Path | None
    """The target's Python headers, if they are known."""

    @property
    def variant(self) -> Target:
        return self.python.variant

    def pack_action(self) -> Action:
        variant, python = self.variant, self.python
        made = [(variant.build / self.made).parent] if self.made else []
        named = (*made, *built_paths(variant, self.files.values()), *named_paths(variant.root, self.check))
        return Action(
            name=f"wheel:{variant.name}",
            inputs=(*self.sources, *named),
            outputs=(self._folder("finished"),),
            facts={
                "the wheel's tag": f"{python.tag} {python.extension_suffix}",
                "the wheel's settings": repr((self.files, self.made, self.runtimes, self.contains, self.check)),
                "the target's headers": str(self.include),
                "the host's Python packages": " ".join(python.host.packages),
            },
            first=self._prepare,
            commands=() if self.made else (self._build_command(),),
            then=self._finish,
        )

    def install_action(self, prefix: Path, device_prefix: str) -> Action:
        def install(services: Packaging) -> None:
            from doit_cross_plugins.wheel.installing import install_wheel

            wheel = next(self._folder("finished").iterdir())
            files = install_wheel(services, wheel, prefix, version, program)
            write(receipt, b"".join(os.fsencode(_from_root(file, services.root)) + b"\n" for file in files))
            services.note(f"installed {wheel.name} into {prefix}")

        receipt, version = self._folder("installed.txt"), self.python.version
        program = Path(device_prefix or prefix, "bin", f"python{version}")
        if self.variant.is_host:
            program = self.python.host.program
        return Action(
            name=f"install_wheel:{os.path.relpath(prefix, self.variant.root)}",
            inputs=(self._folder("finished"),),
            receipt=receipt,
            facts={"the prefix": f"{prefix} {version}", "the scripts' Python": str(program)},
            then=install,
            after=(f"wheel:{self.variant.name}",),
        )

    def _folder(self, name: str) -> Path:
        return workspace(self.variant, "wheel") / name

    def _build_command(self) -> Command:
        python, work = self.python, self._folder("work")
        env = {"DIST_EXTRA_CONFIG": str(work / "setup.cfg"), "PYTHONDONTWRITEBYTECODE": "1"}
        if not self.variant.is_host:
            env["_PYTHON_HOST_PLATFORM"] = python.platform_tag.replace("_", "-", 1)
            env["SETUPTOOLS_EXT_SUFFIX"] = python.extension_suffix
        project = work / "project" if self.files else self.project
        options = ("--wheel", "--no-isolation", "--outdir", str(work / "made"))
        return Command((str(python.host.program), "-m", "build", *options, str(project)), work, {**env, **self.env})

    def _prepare(self, services: Packaging) -> None:
        work = emptied(self._folder("work"))
        if self.made:
            return
        if not any((self.project / name).is_file() for name in ("pyproject.toml", "setup.py")):
            remedy = "set plugins.wheel.project, or plugins.wheel.made if a CMake target makes the wheel"
            raise UsageError(f"there is no pyproject.toml or setup.py in {self.project}", remedy)
        program = str(self.python.host.program)
        try:
            services.machine.output([program, "-I", "-m", "build", "--version"])
        except Unavailable:
            raise Unavailable(f"{program} lacks pypa's build", f"install it: {program} -m pip install build") from None
        # setuptools would keep its own build folder in the project, and pack what an earlier run left there.
        place = str(work).replace("%", "%%")
        write(work / "setup.cfg", f"[build]\nbuild_base = {place}/build\n[egg_info]\negg_base = {place}\n")
        if not self.files:
            return
        for source in self.sources:
            if source.is_relative_to(self.project) and source.exists():
                copy(source, work / "project" / source.relative_to(self.project))
        for destination, source_name in self.files.items():
            copy(built_file(services, self.variant, source_name), work / "project" / destination)

    def _finish(self, services: Packaging) -> None:
        from doit_cross_plugins.wheel.installing import install_wheel
        from doit_cross_plugins.wheel.repacking import repack

        python = replace(self.python, variant=services.configured(self.variant))  # its tag holds the API level
        wheel = repack(services, self._raw_wheel(), python, self.runtimes, self.contains)
        shutil.copyfile(wheel, emptied(self._folder("finished")) / wheel.name)
        if self.check and self.variant.is_host:
            host, place = self.python.host, services.scratch / "environment"
            services.execute(Command((str(host.program), "-m", "venv", "--without-pip", str(place))))
            install_wheel(services, wheel, place, host.version, place / "bin" / "python")
            # The wheel comes first, and the host's packages supply what it depends on.
            write(place / "lib" / f"python{host.version}" / "site-packages" / "host.pth", f"{host.site_packages}\n")
            services.execute(Command((str(place / "bin" / "python"), "-I", "-B", *self.check)))
            services.note(f"{wheel.name} was installed in an environment of its own, and passed its check")
        symbols = python_symbols(self.include) if self.include else ()
        services.deliver(wheel, wheel.name, loads_on=[self.variant], python_symbols=symbols)
        shutil.rmtree(self._folder("work"))

    def _raw_wheel(self) -> Path:
        place = self.variant.build / self.made if self.made else self._folder("work") / "made" / "*.whl"
        found = sorted(path.name for path in place.parent.glob(place.name))
        if len(found) != 1:
            what = f"several wheels ({', '.join(found)})" if found else "no wheel"
            raise Failed(f"the build left {what} at {place}", "check plugins.wheel.made, and cmake.targets")
        return place.parent / found[0]


def _from_root(path: Path, root: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path
