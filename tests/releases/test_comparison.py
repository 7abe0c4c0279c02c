"""Comparing two packages of really compiled binaries."""

import json
import subprocess

import pytest

from doit_cross.audit.rules.context import Defect
from doit_cross.model.errors import UsageError
from doit_cross.packaging.baseline import read_baseline
from doit_cross.reports.comparisons import comparison_html, comparison_lines
from support.cli import need
from support.releases import compile_c, library, write_tar, write_zip

LIMIT = 1 << 30
BOTH, ONE = "int kept(void) { return 1; } int lost(void) { return 2; }", "int kept(void) { return 1; }"


def manifest(variant, name="net"):
    return json.dumps(
        {"format": 1, "name": name, "source": {}, "third_party": {}, "variants": [{"name": variant}]}
    ).encode()


class Compared:
    def __init__(self, old, new, growth=None):
        found = read_baseline(old.name, {old.name: old}, LIMIT).compare({new.name: new}, LIMIT)[new.name]
        self.result, verdicts = found.result(new.name), found.verdicts(growth)
        self.files = {each.file: each for each in self.result.files}
        self.findings = {(rule, each.file): each.message for rule, each in verdicts if isinstance(each, Defect)}
        self.unchecked = {each.file: each.message for _, each in verdicts if not isinstance(each, Defect)}

    def exports(self, name):
        return [[each.demangled for each in side] for side in (self.files[name].removed, self.files[name].added)]


@pytest.fixture
def compare(tmp_path):
    def of(old, new, growth=None):
        tops = (("net-1", old), ("net-2", new))
        packed = (
            write_tar(tmp_path / f"{top}.tar.gz", {f"{top}/{k}": v for k, v in files.items()}) for top, files in tops
        )
        return Compared(*packed, growth)

    return of


def test_a_removed_export_is_a_finding_unless_the_soname_says_so(tmp_path, compare):
    def built(source, soname):
        return library(tmp_path / f"{len(source)}{soname}", source, soname=soname)

    first, plain = built(BOTH, "libx.so.1"), built(BOTH, False)
    old = {
        "lib/libx.so.1.2": first,
        "lib/libx.so.1": "libx.so.1.2",
        "lib/libbumped.so.1.0": built(BOTH, "libbumped.so.1"),
        "lib64/libmoved.so": built(BOTH, "libmoved.so"),
        "lib/plugin.so": plain,
        "lib/libgone.so": built(ONE, "libgone.so"),
        "lib/copy-of-x.so": first,
        "share/net-1.2/model": b"1234",
    }
    new = {
        "lib/libx.so.1.3": built(f"{ONE} int fresh;", "libx.so.1"),
        "lib/libbumped.so.2.0": built(ONE, "libbumped.so.2"),
        "lib/libmoved.so": built(ONE, "libmoved.so"),
        "lib/plugin.so": built(ONE, False),
        "share/net-1.3/model": b"123456",
        "share/new": b"1",
    }
    found = compare(old, new)
    broken = ("libx.so.1.3", "libmoved.so", "plugin.so", "libgone.so")
    assert found.findings.keys() == {("abi", f"net-2/lib/{name}") for name in broken}
    assert "exports lost, as it did in net-1.tar.gz, and its SONAME is still libx.so.1" in "".join(
        found.findings.values()
    )
    assert found.exports("lib/libx.so.1.3") == [["lost"], ["fresh"]]
    assert found.exports("lib/libbumped.so.2.0") == [["lost"], []]
    sizes = {name: (each.baseline_size, each.size) for name, each in found.files.items() if name.startswith("share")}
    assert sizes == {"share/net-1.3/model": (4, 6), "share/new": (None, 1)}
    text = "\n".join(comparison_lines(found.result))
    for expected in (
        "SONAME libbumped.so.1 -> libbumped.so.2",
        "4 B -> 6 B, +2 B (+50.0%)",
        "- lost",
        "+ fresh",
        "gone",
    ):
        assert expected in text


def test_a_symbol_counts_with_its_version(tmp_path, compare):
    def built(name, source, script):
        (tmp_path / "script").write_text(script)
        flags = [f"-Wl,--version-script={tmp_path}/script"] if script else []
        return {"lib/libx.so": library(tmp_path / name, source, *flags, soname="libx.so")}

    plain, first = built("plain", ONE, ""), built("first", ONE, "V1 { kept; };")
    moved = built("moved", ONE, "V1 {}; V2 { kept; } V1;")
    source = 'int a(void) { return 1; } int b(void) { return 2; } __asm__(".symver a, kept@V1; .symver b, kept@@V2");'
    both = built("both", source, "V1 { global: kept; local: *; }; V2 { kept; } V1;")
    for old, new, expected in (
        (plain, first, [[], []]),
        (first, both, [[], ["kept@V2"]]),
        (first, moved, [["kept@V1"], ["kept@V2"]]),
        (both, moved, [["kept@V1"], []]),
        (first, plain, [["kept@V1"], []]),
    ):
        found = compare(old, new)
        assert (found.exports("lib/libx.so"), bool(found.findings)) == (expected, bool(expected[0]))


def test_cxx_names_are_demangled_and_only_inline_ones_may_go(tmp_path, compare):
    need("c++filt")
    names = {
        "member": "_ZN3net5Model3runEPKf",
        "inline_one": "_ZN3net3maxIiEET_S1_",
        "of_std": "_ZNSt6vectorIiSaIiEED1Ev",
    }
    weak = "__attribute__((weak))"

    def built(*wanted):
        lines = (
            f'{weak * (each != "member")} void {each}(void) __asm__("{names.get(each, each)}");' for each in wanted
        )
        source = ONE + "".join(lines) + "".join(f"void {each}(void) {{}}" for each in wanted)
        return {"lib/libx.so": library(tmp_path / "-".join(wanted), source, soname="libx.so")}

    old = built(*names, "weak_c")
    harmless = compare(old, built("member", "weak_c"))
    assert not harmless.findings
    assert "the weak int net::max<int>(int): " in harmless.unchecked["net-2/lib/libx.so"]
    assert "- 2 inline or template symbols" in "\n".join(comparison_lines(harmless.result))
    assert "- int net::max&lt;int&gt;(int)" in comparison_html(harmless.result)
    (message,) = compare(old, built("inline_one")).findings.values()
    assert "exports net::Model::run(float const*), weak_c, as" in message


def test_what_no_running_program_is_linked_to_is_shown_and_is_no_finding(tmp_path, compare):
    def built(side, source):
        objects = {"x": (), "lto": ("-flto",)}
        for name, flags in objects.items():
            member = compile_c(tmp_path / side / f"{name}.o", source, "-c", *flags)
            subprocess.run(["ar", "rc", member.with_suffix(".a"), member], check=True)
        module = library(tmp_path / side / "m.so", f"{source} int PyInit_m;", soname=False)
        return {"lib/m.so": module, **{f"lib/lib{name}.a": tmp_path / side / f"{name}.a" for name in objects}}

    old = built("old", BOTH)
    found = compare(old, built("new", ONE))
    assert found.exports("lib/libx.a") == found.exports("lib/m.so") == [["lost"], []]
    assert (found.findings, list(found.unchecked)) == ({}, ["net-2/lib/liblto.a"])
    assert list(compare(old, old | {"lib/m.so": library(tmp_path / "m.so", BOTH, soname=False)}).findings) == [
        ("abi", "net-2/lib/m.so")
    ]


def test_growth_is_reported_once_and_only_past_the_limit(tmp_path, compare):
    small = library(tmp_path / "libx.so").read_bytes()
    old = {"lib/libx.so": small, "include/x.h": b"1"}
    grown = {"lib/libx.so": small + bytes(len(small) // 10), "include/x.h": b"12345"}
    assert not compare(old, grown).findings
    assert not compare(old, grown, growth=11).findings
    assert not compare(grown, old, growth=0).findings
    assert list(compare(old, grown, growth=9).findings) == [("size", "net-2/lib/libx.so")]
    assert list(compare(old, old | {"share/model": bytes(len(small))}, growth=9).findings) == [("size", "")]


def test_each_aar_and_wheel_meets_its_own_counterpart_and_anything_else_is_refused(tmp_path):
    both, one = (library(tmp_path / str(len(source)) / "libx.so", source) for source in (BOTH, ONE))
    for_arm32 = library(tmp_path / "32/libx.so", ONE, compiler="arm-linux-gnueabi-gcc")
    android = {"AndroidManifest.xml": "", "classes.jar": ""}

    def wheel(version, platform, binary):
        members = {"net/libx.so": binary, f"net-{version}.dist-info/WHEEL": ""}
        return write_zip(tmp_path / f"net-{version}-cp39-abi3-{platform}.whl", members)

    abis = {"jni/arm64-v8a/libx.so": both, "jni/armeabi-v7a/libx.so": for_arm32}
    olds = [write_zip(tmp_path / "net-1.aar", android | abis), wheel(1, "linux_aarch64", both)]
    olds.append(wheel(1, "linux_armv7l", for_arm32))
    aar = write_zip(tmp_path / "net-2.aar", android | {"jni/arm64-v8a/libx.so": one})
    jar = write_zip(tmp_path / "net-2.jar", {"META-INF/MANIFEST.MF": ""})
    new = {each.name: each for each in (aar, jar, wheel(2, "linux_aarch64", one))}
    found = read_baseline("old", {each.name: each for each in olds}, LIMIT).compare(new, LIMIT)
    assert {
        name: each and sorted(defect.file for _, defect in each.verdicts(None)) for name, each in found.items()
    } == {
        "net-2.aar": sorted(abis),
        "net-2.jar": None,
        "net-2-cp39-abi3-linux_aarch64.whl": ["net/libx.so"],
    }

    with pytest.raises(UsageError, match="holds a jar without binaries"):
        read_baseline("old", {jar.name: jar}, LIMIT).compare(new, LIMIT)

    def tar(name, **members):
        return write_tar(tmp_path / name, {f"top/{key.replace('_', '.')}": value for key, value in members.items()})

    archive = tar("new.tar.gz", libx_so=one, README=b"", manifest_json=manifest("armlinux.armv8.gcc"))
    assert Compared(tar("by-a-script", libx_so=both), archive).findings.keys() == {("abi", "top/libx.so")}
    (tmp_path / "cut").write_bytes(archive.read_bytes()[:-20])
    (tmp_path / "empty").touch()
    other = library(tmp_path / "libother.so")
    for baseline, complaint in (
        (tar("clang", libx_so=both, manifest_json=manifest("armlinux.armv8.clang")), "for armlinux.armv8.clang"),
        (
            tar("other", libother_so=other, README=b"", manifest_json=manifest("armlinux.armv8.gcc", "x")),
            "archive of x",
        ),
        (tar("arm32", libx_so=for_arm32), "holds an archive for armv7"),
        (tar("sources", README=b""), "holds an archive without binaries"),
        (aar, "holds an AAR for armv8"),
        (both, "no tar or zip archive"),
        (tmp_path / "empty", "no tar or zip archive"),
        (tmp_path / "cut", "damaged"),
    ):
        with pytest.raises(UsageError, match=complaint):
            Compared(baseline, archive)
    twice = read_baseline("old", {name: tar(name, libx_so=both) for name in ("net-0.tar", "net-1.tar")}, LIMIT)
    with pytest.raises(UsageError, match="several packages"):
        twice.compare({archive.name: archive}, LIMIT)
