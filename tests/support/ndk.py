"""A stand-in for the Android NDK: its layout and its CMake variables, over Debian's clang and glibc.

It links as the real one does: with RELRO, with no undefined symbols and with no RUNPATH.
What it builds runs under qemu-user and on the test adb device, but not on a phone.
"""

import json
import shutil
import subprocess
from pathlib import Path

from support.cli import need

PREBUILT = "toolchains/llvm/prebuilt/linux-x86_64"
TARGETS = {
    "arm64-v8a": ("aarch64-linux-android", "aarch64-linux-gnu"),
    "armeabi-v7a": ("arm-linux-androideabi", "arm-linux-gnueabi"),
}
ANDROID_LIBRARIES = ("libc.so", "libm.so", "libdl.so", "liblog.so", "libz.so", "libandroid.so", "libneuralnetworks.so")
GLIBC = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-aarch64.so.1", "ld-linux.so.3")

COMPILER = """\
#!/bin/sh
for word; do
  shift
  case $word in
    --target=aarch64-*android*) set -- "$@" --target=aarch64-linux-gnu ;;
    --target=arm*android*) set -- "$@" --target=armv7a-linux-gnueabi -mfloat-abi=softfp -mfpu=neon ;;
    --sysroot=*/prebuilt/*|--gcc-toolchain=*|-stdlib=libc++) ;;
    *) set -- "$@" "$word" ;;
  esac
done
exec {program} -Qunused-arguments -fuse-ld=lld -static-libstdc++ -static-libgcc -D__ANDROID__ \\
  -Wl,-z,relro,-z,now,-z,max-page-size={page_size} -idirafter "${0%/*}/../sysroot/usr/include" "$@"
"""

TOOLCHAIN_FILE = """\
get_filename_component(ANDROID_NDK "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ANDROID_ABI ANDROID_PLATFORM ANDROID_STL ANDROID_TOOLCHAIN)
if(ANDROID_TOOLCHAIN STREQUAL "gcc" AND @MAJOR@ GREATER 17)
  message(FATAL_ERROR "this NDK has no gcc")
endif()
if(NOT ANDROID_ABI)
  set(ANDROID_ABI armeabi-v7a)
endif()
if(ANDROID_ABI STREQUAL "arm64-v8a")
  set(CMAKE_SYSTEM_PROCESSOR aarch64)
  set(ndk_triple aarch64-linux-android)
elseif(ANDROID_ABI STREQUAL "armeabi-v7a")
  set(CMAKE_SYSTEM_PROCESSOR armv7-a)
  set(ndk_triple arm-linux-androideabi)
else()
  message(FATAL_ERROR "the stand-in NDK cannot build for ${ANDROID_ABI}")
endif()
if(NOT ANDROID_PLATFORM)
  set(ANDROID_PLATFORM 21)
endif()
string(REPLACE "android-" "" ANDROID_PLATFORM_LEVEL "${ANDROID_PLATFORM}")

set(ANDROID TRUE)
set(CMAKE_SYSTEM_NAME Android)
set(CMAKE_SYSTEM_VERSION 1)  # keeps CMake's own NDK support out
set(CMAKE_ANDROID_ARCH_ABI ${ANDROID_ABI})
set(ndk_prebuilt "${ANDROID_NDK}/@PREBUILT@")
set(CMAKE_C_COMPILER "${ndk_prebuilt}/bin/clang")
set(CMAKE_CXX_COMPILER "${ndk_prebuilt}/bin/clang++")
foreach(tool AR RANLIB STRIP OBJCOPY READELF)
  string(TOLOWER ${tool} ndk_tool)
  set(CMAKE_${tool} "${ndk_prebuilt}/bin/llvm-${ndk_tool}" CACHE FILEPATH "")
endforeach()
foreach(language C CXX ASM)
  set(CMAKE_${language}_COMPILER_TARGET ${ndk_triple}${ANDROID_PLATFORM_LEVEL})
  set(CMAKE_${language}_FLAGS_INIT "-g -fPIC -DANDROID -D__ANDROID_API__=${ANDROID_PLATFORM_LEVEL}")
endforeach()

set(ndk_link "-Wl,--build-id=sha1 -Wl,--fatal-warnings")
if(NOT ANDROID_ALLOW_UNDEFINED_SYMBOLS)
  string(APPEND ndk_link " -Wl,--no-undefined")
endif()
if(ANDROID_SUPPORT_FLEXIBLE_PAGE_SIZES AND @MAJOR@ EQUAL 27)
  string(APPEND ndk_link " -Wl,-z,max-page-size=16384")
  string(APPEND CMAKE_C_FLAGS_INIT " -D__BIONIC_NO_PAGE_SIZE_MACRO")
  string(APPEND CMAKE_CXX_FLAGS_INIT " -D__BIONIC_NO_PAGE_SIZE_MACRO")
endif()
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "${ndk_link}")
endforeach()
if(ANDROID_STL STREQUAL "c++_shared")
  set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "\\"${ndk_prebuilt}/sysroot/usr/lib/${ndk_triple}/libc++_shared.so\\"")
endif()

list(APPEND CMAKE_FIND_ROOT_PATH "${ANDROID_NDK}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
  if(NOT CMAKE_FIND_ROOT_PATH_MODE_${kind})
    set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
  endif()
endforeach()
"""


def describe_ndk(folder, version="27.1.12297006"):
    """Write only the files by which an NDK is known. Enough for whatever compiles nothing."""
    folder = Path(folder)
    files = {
        "source.properties": f"Pkg.Desc = Android NDK\nPkg.Revision = {version}\n",
        "meta/platforms.json": json.dumps({"min": 21, "max": 35, "aliases": {"25": 24}}),
        "build/cmake/platforms.cmake": "set(NDK_MIN_PLATFORM_LEVEL 21)\nset(NDK_MAX_PLATFORM_LEVEL 35)\n",
        "meta/system_libs.json": json.dumps(dict.fromkeys(ANDROID_LIBRARIES + GLIBC, "21")),
        "build/cmake/android.toolchain.cmake": (
            TOOLCHAIN_FILE.replace("@MAJOR@", version.partition(".")[0]).replace("@PREBUILT@", PREBUILT)
        ),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def make_ndk(folder, version="27.1.12297006"):
    """Make a stand-in NDK for arm64-v8a and armeabi-v7a in `folder`, and return that.

    With ANDROID_STL=c++_shared, all C++ needs its `libc++_shared.so`, which exports `int stand_in_runtime(void)`.
    """
    need("clang", "clang++", "ld.lld", "llvm-strip", *(f"{debian}-g++" for _, debian in TARGETS.values()))
    folder = describe_ndk(folder, version)
    programs = folder / PREBUILT / "bin"
    programs.mkdir(parents=True)
    headers = folder / PREBUILT / "sysroot/usr/include"
    headers.mkdir(parents=True)
    if javac := shutil.which("javac"):  # an NDK has a jni.h of its own
        for header in ("jni.h", "linux/jni_md.h"):
            shutil.copy(Path(javac).resolve().parents[1] / "include" / header, headers)
    page_size = "16384" if int(version.partition(".")[0]) > 27 else "4096"
    for name in ("clang", "clang++"):
        script = COMPILER.replace("{program}", shutil.which(name)).replace("{page_size}", page_size)
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    for name in ("ar", "ranlib", "strip", "objcopy", "readelf"):
        (programs / f"llvm-{name}").symlink_to(shutil.which(f"llvm-{name}"))
    for triple, debian in TARGETS.values():
        if int(version.partition(".")[0]) < 23:  # later NDKs have no GNU binutils
            (programs / f"{triple}-ar").symlink_to(shutil.which(f"{debian}-ar"))
        runtime = folder / PREBUILT / "sysroot/usr/lib" / triple / "libc++_shared.so"
        runtime.parent.mkdir(parents=True)
        options = ("-g", "-shared", "-nostdlib", "-fPIC", "-Wl,--build-id=sha1,-soname,libc++_shared.so")
        pages = "-Wl,-z,max-page-size=16384"
        subprocess.run(
            [programs / "clang", f"--target={triple}21", *options, pages, "-xc", "-", "-o", runtime],
            input=b"int stand_in_runtime(void) { return 42; }",
            check=True,
        )
    return folder
