"""The contents of an Android library."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from doit_cross.api import ABIS, Packaging, Target, UsageError
from doit_cross_plugins.common import built_file, write

_STAND_IN_API = 21
_NAMESPACE_PART = re.compile(r"[A-Za-z]\w*", re.ASCII)
_JAVA_KEYWORDS = frozenset(
    "abstract assert boolean break byte case catch char class const continue default do double else enum "  # noqa: SIM905
    "extends false final finally float for goto if implements import instanceof int interface long native new null "
    "package private protected public return short static strictfp super switch synchronized this throw throws "
    "transient true try void volatile while".split()
)


def valid_namespace(name: str) -> str:
    """Return a dotted name with each part changed, where it must be, into one that Java and aapt2 both accept."""
    parts = (re.sub(r"\W", "_", part, flags=re.ASCII) for part in name.split("."))
    parts = (part if _NAMESPACE_PART.fullmatch(part) else f"x{part}" for part in parts)
    return ".".join(f"{part}_" if part in _JAVA_KEYWORDS else part for part in parts)


def ship_libraries(services: Packaging, variant: Target, names: Sequence[str], folder: Path) -> None:
    """Copy libraries into a folder, with the libraries that they need and the system lacks."""
    libraries = [built_file(services, variant, name) for name in names]
    folder.mkdir(parents=True, exist_ok=True)
    for library in (*libraries, *services.runtimes(variant, libraries)):
        if not (folder / library.name).exists():
            services.ship(variant, library, folder / library.name)


def write_android_files(tree: Path, namespace: str, variants: Sequence[Target]) -> None:
    from xml.sax.saxutils import quoteattr  # it brings urllib and ssl, and every run imports this plugin

    # From API 31 an app may load only the vendor libraries that it declares.
    declared = "".join(
        f'        <uses-native-library android:name={quoteattr(name)} android:required="false"/>\n'
        for name in sorted({name for variant in variants for name in variant.vendor_libraries})
    )
    application = f"    <application>\n{declared}    </application>\n" if declared else ""
    manifest = (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        f'<manifest xmlns:android="http://schemas.android.com/apk/res/android" package={quoteattr(namespace)}>\n'
        f'    <uses-sdk android:minSdkVersion="{min(map(_api_level, variants))}"/>\n'
        f"{application}</manifest>\n"
    )
    write(tree / "AndroidManifest.xml", manifest)
    write(tree / "R.txt", "")


def write_keep_rules(tree: Path, classes: Path, own_rules: Sequence[Path]) -> None:
    """Write the rules for an app's shrinker.

    Native code can reach any class or member by a name that it builds, so all are kept unless the project says which.
    """
    rules = ["-keepclasseswithmembernames,includedescriptorclasses class * { native <methods>; }"]
    for path in own_rules:
        if not path.is_file():
            raise UsageError(f"the rules {path} do not exist", "check plugins.jni.proguard")
        rules.append(path.read_text(encoding="utf-8-sig", errors="replace"))
    if not own_rules:
        names = (".".join(path.relative_to(classes).with_suffix("").parts) for path in classes.rglob("*.class"))
        # Only META-INF, module-info and package-info have a hyphen.
        rules += [f"-keep class {name} {{ *; }}" for name in sorted(names) if "-" not in name]
    write(tree / "proguard.txt", "\n".join(rules) + "\n")


def write_prefab(
    services: Packaging, folder: Path, name: str, variants: Sequence[Target], modules: Mapping[str, Path]
) -> None:
    """Write the AAR's prefab package. `modules` gives the folder of public headers for each CMake target."""
    numeric = re.match(r"\d+(\.\d+){0,3}", services.version(variants[0]))
    version = {"version": numeric[0]} if numeric else {}
    _write_json(folder / "prefab.json", {"schema_version": 2, "name": name, "dependencies": [], **version})
    for target, headers in modules.items():
        if not headers.is_dir():
            raise UsageError(f"{headers} is not a folder of headers", "check plugins.jni.prefab")
        module = folder / "modules" / target
        for variant in variants:
            library, abi = services.artifact(variant, target), ABIS[variant.abi].ndk_name
            ndk = re.match(r"NDK r?(\d+)", services.toolchain(variant))
            is_static = library.suffix == ".a"
            facts = {"abi": abi, "api": _api_level(variant), "ndk": int(ndk[1]) if ndk else 0, "static": is_static}
            # A C++ runtime that is linked in and hidden does not affect the app, and prefab rejects c++_static there.
            is_private = variant.stl == "c++_static" and not is_static
            libs = module / "libs" / f"android.{abi}"
            if not (module / "include").exists():
                shutil.copytree(headers, module / "include")
            elif _contents(headers) != _contents(module / "include"):  # the build generates one for each ABI
                shutil.copytree(headers, libs / "include")
            _write_json(libs / "abi.json", {**facts, "stl": "none" if is_private else variant.stl or "none"})
            _write_json(module / "module.json", {"export_libraries": [], "library_name": library.stem})
            if is_static:
                shutil.copyfile(library, libs / library.name)
            else:
                services.ship(variant, library, libs / library.name)


def _contents(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _api_level(variant: Target) -> int:
    return variant.api_level or _STAND_IN_API


def _write_json(path: Path, table: Mapping[str, object]) -> None:
    write(path, json.dumps(table, indent=2, sort_keys=True) + "\n")
