"""Remedies for a flag or verb that does not exist."""

from collections.abc import Iterable

from doit_cross.model.errors import did_you_mean

_DOITS_COMMANDS = ("list", "info", "clean", "forget", "help")
_OUR_COMMANDS = ("init", "audit", "merge", "reference", "schema")
_OTHER_TOOLS_WORDS = {
    "-j --jobs --parallel": "set the variable LITE_BUILD_THREADS",
    "-R --filter --gtest_filter": "select tests with --test_name=GLOB",
    "-L": "write --label=NAME",
    "--no-build": "nothing is built unless it changed; to test another machine's build, use --archive=FILE",
    "--target": "use `doit build_single --test_name=TARGET`, or --arm_os and --arm_abi for the system",
    "--release --debug --config": "write --define=CMAKE_BUILD_TYPE=Release, or Debug",
    "--verbose": "write -v 2",
    "test tests ctest": "use test_arm, test_arm_android or test_server",
    "configure cmake": "use cmake_arm, or cmake_x86 for this host",
    "install package": "use publish",
    "shell": "to run a program on the device, use `doit exec --program=TARGET`",
    "deploy": "use push for a device, or upload for a server",
}


def for_flag(flag: str, known: Iterable[str]) -> str:
    spelling = flag.partition("=")[0] if flag.startswith("--") else flag[:2]
    if spelling == "-D":
        return f"write --define={flag[2:]}"
    return _counterpart(spelling) or did_you_mean(spelling, known, "`doit help run` lists the flags")


def for_verb(name: str, known: Iterable[str]) -> str:
    names = [*known, *_DOITS_COMMANDS, *_OUR_COMMANDS]
    remedy = _counterpart(name) or did_you_mean(name, names, f"`doit list{' --all' if ':' in name else ''}` names them")
    if (command := remedy.removeprefix("did you mean ").removesuffix("?")) in _OUR_COMMANDS:
        return f"did you mean `doit-cross {command}`?"
    return remedy


def _counterpart(word: str) -> str:
    return next((remedy for words, remedy in _OTHER_TOOLS_WORDS.items() if word in words.split()), "")
