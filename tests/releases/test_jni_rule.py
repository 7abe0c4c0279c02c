"""Native methods against exports, with javac as the judge of their names."""

import re
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doit_cross.audit.classes import DamagedClass, JavaClass, NativeMethod, read_class
from doit_cross.audit.keep_rules import KeepRules
from support.cli import need
from support.releases import audit, library, write_zip

JAVA = """
package org.my_net;
public class Net {
    static final long BIG = 1L << 40;
    static final double HALF = 0.5;
    Runnable later = () -> System.out.println("\\0 \\ud83d\\ude00" + this);
    native int run(float[] input);
    native int run(String path, int[][] shape);
    static native void set_mode();
    native void gr\\u00f6\\u00dfe();
    void notNative() {}
    static class Layer { native long \\ud835\\udc00(); }
}
"""


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    """The classes by their paths, and the symbols that javac's headers declare."""
    need("javac")
    folder = tmp_path_factory.mktemp("java")
    (folder / "Net.java").write_text(JAVA)
    subprocess.run(["javac", "-d", folder, "-h", folder, folder / "Net.java"], check=True)
    symbols = sorted(name for header in folder.glob("*.h") for name in re.findall(r"Java_\w+", header.read_text()))
    assert len(symbols) == 5
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.class")}, symbols


def aar(folder, classes, **exports_by_abi):
    members = {"classes.jar": write_zip(folder / "classes.jar", classes)}
    for abi, exports in exports_by_abi.items():
        name, compiler = {"armv8": ("arm64-v8a", "aarch64-linux-gnu"), "armv7": ("armeabi-v7a", "arm-linux-gnueabi")}[
            abi
        ]
        source = "".join(f"void {symbol}(void) {{}}" for symbol in exports)
        members[f"jni/{name}/libnet.so"] = library(folder / name / "libnet.so", source, compiler=f"{compiler}-gcc")
    return write_zip(folder / "net.aar", members).name


def test_each_abi_must_export_each_method(tmp_path, java):
    classes, symbols = java
    assert audit(tmp_path, aar(tmp_path, classes, armv8=symbols, armv7=symbols)).code == 0
    for missing in symbols:
        result = audit(tmp_path, aar(tmp_path, classes, armv8=symbols, armv7=set(symbols) - {missing}))
        assert result.findings == {("jni", "jni/armeabi-v7a/libnet.so")}
        assert f"define {missing} as" in result.output


def test_one_short_name_does_not_serve_overloads(tmp_path, java):
    classes, symbols = java
    shortened = {symbol.partition("_run__")[0] + "_run" if "_run__" in symbol else symbol for symbol in symbols}
    assert len(audit(tmp_path, aar(tmp_path, classes, armv8=shortened)).summary["findings"]) == 2


def test_registered_methods(tmp_path, java):
    package = aar(tmp_path, java[0], armv8=["JNI_OnLoad"])
    unsure = audit(tmp_path, package)
    assert (unsure.code, "jni" in unsure.unchecked) == (0, True)
    (tmp_path / "doit-cross.toml").write_text('[audit]\nregistered = "org.my_net.Net*"')
    declared = audit(tmp_path, package)
    assert (declared.code, "jni" in declared.unchecked) == (0, False)


def test_a_jar_goes_with_the_libraries_beside_it(tmp_path, java):
    assert audit(tmp_path, aar(tmp_path, java[0])).findings == {("jni", "net.aar")}
    aar(tmp_path, java[0], armv8=java[1][1:])
    assert audit(tmp_path, "classes.jar", "arm64-v8a").rules == {"jni"}
    for half in ("classes.jar", "arm64-v8a"):
        alone = audit(tmp_path, half)
        assert (alone.code, "jni" in alone.unchecked) == (0, True)


names = st.text(st.characters(min_codepoint=1, max_codepoint=0xD7FF), min_size=1, max_size=8)
fillers = st.sampled_from([(b"\5" + bytes(8), 2), (b"\6" + bytes(8), 2), (b"\3" + bytes(4), 1), (b"\17" + bytes(3), 1)])


@given(
    names, st.lists(st.tuples(names, st.booleans(), st.binary(max_size=6)), max_size=6), st.lists(fillers, max_size=5)
)
def test_any_class_gives_its_native_methods(owner, methods, constants):
    first = 1 + sum(slots for _, slots in constants)
    texts = [text.encode() for text in (owner, "()V", *(name for name, _, _ in methods))]
    pool = b"".join(content for content, _ in constants) + struct.pack(">BH", 7, first + 1)
    pool += b"".join(struct.pack(">BH", 1, len(text)) + text for text in texts)
    members = b"".join(
        struct.pack(">HHHHHI", 0x101 if is_native else 1, first + 3 + index, first + 2, 1, first + 2, len(extra))
        + extra
        for index, (_, is_native, extra) in enumerate(methods)
    )
    content = struct.pack(">IIH", 0xCAFEBABE, 52, first + 1 + len(texts)) + pool
    content += struct.pack(">6H", 1, first, 0, 0, 0, len(methods)) + members + bytes(2)
    assert read_class(content).natives == [
        NativeMethod(owner, name, "()V") for name, is_native, _ in methods if is_native
    ]
    with pytest.raises(DamagedClass):
        read_class(content[:-1])


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_class_is_read_or_refused(java, changes):
    content = bytearray(java[0]["org/my_net/Net.class"])
    for position, value in changes:
        content[position % len(content)] = value
    try:
        found = read_class(bytes(content)).natives
    except DamagedClass:
        return
    assert all(
        re.fullmatch(r"Java_\w+", method.long_symbol, re.ASCII) and method.java_name.encode() for method in found
    )


@pytest.mark.parametrize(
    ("rules", "is_kept"),
    [
        ("-dontwarn x\n-keep public class org.** { *; }", True),
        ("-keepnames class a.B, org.demo.Err?r\n-keep class c.D", True),
        ("-keep @org.demo.Mark class *", True),
        ("-keepclasseswithmembers class * { @org.demo.Mark <methods>; }", True),
        ("-keep class * extends java.lang.Exception", True),
        ("# -keep class **", False),
        ("-keepclassmembers class ** { *; }", False),
        ("-keep,allowobfuscation class **", False),
        ("-keep class !org.demo.Error, org.**", False),
        ("-keep @org.demo.Other class *", False),
    ],
)
def test_keep_rules(rules, is_kept):
    error = JavaClass("org/demo/Error", [], ["org/demo/Mark"])
    assert KeepRules(rules).keeps(error, [error]) == is_kept
