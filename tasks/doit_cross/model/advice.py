"""Advice on getting a missing program, in the terms of this host's system."""

import os

USE_A_DEVICE = "use a phone or board, with --device=adb or --device=ssh:HOST"
_XCODE = "install Xcode's command line tools: xcode-select --install"
_ON_MACOS = {
    **dict.fromkeys(("gcc libc6-dev", "clang", "make", "git", "patch"), _XCODE),
    "qemu-user": f"macOS has no qemu for single programs, so {USE_A_DEVICE}",
    "pocl-opencl-icd": "test OpenCL on a phone or board",
}
_HOMEBREW_NAMES = {
    "ninja-build": "ninja",
    "gdb-multiarch": "gdb",
    "default-jdk-headless": "openjdk",
    "python3-dev": "python",
    "protobuf-compiler": "protobuf",
}


def install_advice(package: str) -> str:
    """Return the remedy for the lack of what Debian calls `package`."""
    if os.uname().sysname == "Darwin":
        if package.startswith("g++-"):
            return "add --arm_os=android for a phone; or install a cross compiler for Linux"
        return _ON_MACOS.get(package) or f"install it: brew install {_HOMEBREW_NAMES.get(package, package)}"
    if os.path.exists("/etc/debian_version"):
        return f"install it: apt-get install {package}"
    return f"install your system's package for what Debian calls {package}"
