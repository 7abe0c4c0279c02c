"""Packing the jar and the AAR."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from doit_cross.api import ABIS, Command, Packaging, Target, UsageError
from doit_cross_plugins.common import built_file, copy, write
from doit_cross_plugins.jni.aar import (
    ship_libraries,
    valid_namespace,
    write_android_files,
    write_keep_rules,
    write_prefab,
)
from doit_cross_plugins.jni.java import Compilation, host_system
from doit_cross_plugins.jni.maven import deliver_to_maven

STAND_IN = "glibc-stand-in"
_LOCAL_GROUP = "local"
_CLASSES = "classes"


@dataclass(frozen=True, kw_only=True)
class Packer:
    """The packer of the jar and the AAR. It holds the plugin's settings, with paths resolved."""

    java: Compilation
    jar: str
    libraries: tuple[str, ...]
    prefab: dict[str, Path]
    assets: tuple[Path, ...]
    proguard: tuple[Path, ...]
    group: str
    namespace: str
    check: tuple[str, ...]

    def pack(self, variants: Sequence[Target], services: Packaging) -> None:
        variants = list(map(services.configured, variants))
        name, version = services.name(variants[0]), services.version(variants[0])
        group = self.group or _identifier(name)
        classes = self._classes(services, variants[0])
        jar = services.scratch / f"{name}-{version}.jar"
        services.write_zip(classes, jar)
        services.deliver(jar, jar.name)
        for variant in variants:
            if variant.is_host:
                self._pack_for_host(services, variant, classes, jar)
        for system, artifact in (("android", name), ("armlinux", f"{name}-{STAND_IN}")):
            if chosen := [variant for variant in variants if variant.os == system]:
                aar = services.scratch / f"{artifact}-{version}.aar"
                # Gradle refuses two libraries with one namespace, so a group's libraries cannot share the group's.
                own = f"{self.group or _LOCAL_GROUP}.{artifact.lower().replace('.', '_')}"
                self._write_aar(services, chosen, jar, aar, self.namespace or valid_namespace(own))
                services.deliver(aar, aar.name, loads_on=chosen)
                deliver_to_maven(services, aar, group, artifact, version)
                if system == "armlinux":
                    services.note(
                        f"{aar.name} is a stand-in: it is built against glibc, and no phone can load it. "
                        "With an NDK, --arm_os=android makes the real one"
                    )
        if all(variant.is_host for variant in variants):
            deliver_to_maven(services, jar, group, name, version)

    def _classes(self, services: Packaging, variant: Target) -> Path:
        tree = services.scratch / _CLASSES
        if self.jar:
            shutil.unpack_archive(built_file(services, variant, self.jar), tree, "zip")
        else:
            shutil.copytree(self.java.classes, tree)
            write(tree / "META-INF" / "MANIFEST.MF", "Manifest-Version: 1.0\r\n\r\n")
        if not any(tree.rglob("*.class")):
            raise UsageError("the jar would hold no class", "check plugins.jni.sources or plugins.jni.jar")
        return tree

    def _pack_for_host(self, services: Packaging, variant: Target, classes: Path, jar: Path) -> None:
        """Pack a second jar with this host's libraries, so that the audit can match each native method to an export."""
        platform = f"{host_system()}-{os.uname().machine}"
        tree = Path(shutil.copytree(classes, services.scratch / variant.name))
        native = tree / "native" / platform
        ship_libraries(services, variant, self.libraries, native)
        if self.check:
            classpath = os.pathsep.join(map(str, (jar, *self.java.classpath)))
            options = ("-Xcheck:jni", "-XX:-UsePerfData", f"-Djava.library.path={native}", "-cp", classpath)
            java = str(self.java.jdk / "bin" / "java")
            services.execute(Command((java, *options, *self.check), env={"LD_LIBRARY_PATH": str(native)}))
            services.note(f"a JVM ran its check against {jar.name} and this host's libraries")
        package = jar.with_name(f"{jar.stem}-{platform}.jar")
        services.write_zip(tree, package)
        services.deliver(package, package.name, loads_on=[variant])

    def _write_aar(self, services: Packaging, variants: Sequence[Target], jar: Path, aar: Path, namespace: str) -> None:
        tree = services.scratch / variants[0].os
        write_android_files(tree, namespace, variants)
        write_keep_rules(tree, services.scratch / _CLASSES, self.proguard)
        shutil.copyfile(jar, tree / "classes.jar")
        for variant in variants:
            ship_libraries(services, variant, self.libraries, tree / "jni" / ABIS[variant.abi].ndk_name)
        for asset in self.assets:
            if not asset.exists():
                raise UsageError(f"the asset {asset} does not exist", "check plugins.jni.assets")
            copy(asset, tree / "assets" / asset.name)
        if self.prefab:
            write_prefab(services, tree / "prefab", services.name(variants[0]), variants, self.prefab)
        services.write_zip(tree, aar)


def _identifier(name: str) -> str:
    return f"{_LOCAL_GROUP}." + re.sub(r"\W|^(?=\d)", "_", name.lower(), flags=re.ASCII)
