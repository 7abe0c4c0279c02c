"""Java packages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from doit_cross.api import ABIS, Action, Additions, Machine, Packaging, Plugin, Target, Unconfigured, UsageError, Verb
from doit_cross_plugins.common import all_located, built_paths, fill_values, located, named_paths, workspace
from doit_cross_plugins.jni.aar import valid_namespace
from doit_cross_plugins.jni.java import Compilation, find_jdk, host_system

_DEFINES = {"JAVA_HOME": "{jdk}", "JAVA_INCLUDE_PATH": "{include}", "JAVA_INCLUDE_PATH2": "{platform_include}"}


@dataclass(frozen=True, kw_only=True)
class Jni(Plugin):
    """A jar, and an AAR with the JNI libraries of every ABI."""

    libraries: tuple[str, ...] = ()
    """The JNI libraries, as CMake targets or paths from the build folder. The libraries they need are packed too."""
    sources: tuple[str, ...] = ()
    """The Java source files and folders."""
    jar: str = ""
    """In place of `sources`, the jar that the build makes, as a path from the build folder."""
    classpath: tuple[str, ...] = ()
    """Jars to compile against, such as the SDK's `android.jar`."""
    release: int = 8
    """The Java release to compile for."""
    group: str = ""
    """The Maven group, such as `org.example`. By default `local.` and the project's name."""
    namespace: str = ""
    """The package in the AAR's manifest. By default the group and the package's name."""
    prefab: dict[str, str] = field(default_factory=dict)
    """CMake targets that apps may link with, each with its folder of public headers."""
    assets: tuple[str, ...] = ()
    """Files and folders for the AAR's `assets/`, such as models and OpenCL kernels."""
    proguard: tuple[str, ...] = ()
    """Files of rules for an app's shrinker, such as `consumer-rules.pro`. By default all the jar's classes are kept."""
    check: tuple[str, ...] = ()
    """Arguments for a JVM that has the jar and this host's libraries. Unless it succeeds, nothing is delivered."""
    jdk: str = ""
    """The JDK's folder. By default `$JAVA_HOME`, else that of `javac`."""
    defines: dict[str, str] = field(default_factory=lambda: dict(_DEFINES))
    """The CMake variables that receive `{jdk}`, `{include}`, `{platform_include}` and javac's `{headers}`."""

    verbs = (Verb("mobile_publish", "package", "pack a jar, an AAR and a Maven layout into dist/"),)

    def __post_init__(self) -> None:
        if self.sources and self.jar:
            raise ValueError("give sources or jar, not both")
        if self.jar and "/" not in self.jar:
            raise ValueError("jar must be a path from the build folder, such as ./library.jar")
        if not re.fullmatch(r"([\w-]+(\.[\w-]+)*)?|.*\{.*\}.*", self.group, re.ASCII):
            raise ValueError("group must be a dotted name such as org.example")
        is_valid = "." in self.namespace and valid_namespace(self.namespace) == self.namespace
        if self.namespace and "{" not in self.namespace and not is_valid:
            raise ValueError("namespace must be a Java package of two or more parts, such as org.example.net")

    def probe(self, machine: Machine) -> Path:
        return find_jdk(machine, self.jdk)

    def plan(self, variant: Target, probed: Path | None) -> Additions:
        java = self._compilation(variant, probed)
        include = None if variant.os == "android" else java.jdk / "include"  # the NDK has a jni.h of its own
        placeholders = {
            "jdk": java.jdk,
            "include": include,
            "platform_include": include and include / host_system(),
            "headers": java.headers if self.sources else None,
        }
        return Additions(
            defines=fill_values(self.defines, placeholders), actions=(java.action(),) if self.sources else ()
        )

    def package(self, variants: Sequence[Target], probed: Path | None) -> Sequence[Action]:
        if not self.libraries or not (self.sources or self.jar):
            raise Unconfigured(
                "mobile_publish does not know what to pack", "set libraries and sources in [plugins.jni]"
            )
        _refuse_duplicate_abis(variants)
        root, java = variants[0].root, self._compilation(variants[0], probed)
        prefab = {target: located(root, headers) for target, headers in self.prefab.items()}
        assets, proguard = all_located(root, self.assets), all_located(root, self.proguard)

        def pack(services: Packaging) -> None:
            from doit_cross_plugins.jni.packing import Packer

            settings = {key: getattr(self, key) for key in ("jar", "libraries", "group", "namespace", "check")}
            Packer(java=java, prefab=prefab, assets=assets, proguard=proguard, **settings).pack(variants, services)

        built = [path for variant in variants for path in built_paths(variant, (*self.libraries, self.jar))]
        classes = [java.classes, *java.sources] if self.sources else []
        inputs = (
            *classes,
            *built,
            *prefab.values(),
            *assets,
            *proguard,
            *java.classpath,
            *named_paths(root, self.check),
        )
        described = [(each.name, each.api_level, each.stl, each.vendor_libraries) for each in variants]
        facts = {"the JNI settings": repr(self), "the variants": repr(described)}
        return [Action(name="java:packages", inputs=(*inputs, java.jdk / "release"), facts=facts, then=pack)]

    def _compilation(self, variant: Target, jdk: Path | None) -> Compilation:
        return Compilation(
            jdk=jdk or Path("<jdk>"),
            sources=all_located(variant.root, self.sources),
            classpath=all_located(variant.root, self.classpath),
            release=self.release,
            folder=workspace(variant, "jni").with_name("sources"),
        )


def _refuse_duplicate_abis(variants: Sequence[Target]) -> None:
    places: dict[tuple[str, str], str] = {}
    for variant in variants:
        abi = "this host" if variant.is_host else ABIS[variant.abi].ndk_name
        if (other := places.setdefault((variant.os, abi), variant.name)) != variant.name:
            raise UsageError(f"{other} and {variant.name} would both be packed for {abi}", "choose one for each ABI")
