"""Saying why a signal came."""

from doit_cross.executor.stacks.snapshot import Snapshot

# Linux's numbers, which may differ from this host's.
_NAMES = {3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_CODES = {
    ("SIGSEGV", 1): "nothing is mapped at {:#x}",
    ("SIGSEGV", 2): "the memory at {:#x} does not allow that access",
    ("SIGBUS", 1): "the address {:#x} is not aligned",
    ("SIGBUS", 2): "the address {:#x} lies beyond the end of a mapped file",
    ("SIGFPE", 1): "integer division by zero",
    ("SIGFPE", 3): "floating-point division by zero",
}
_NULL_PAGE = 4096
_NEAR_THE_STACK = 1 << 16


def cause_of(thread: Snapshot) -> str:
    """Return a signal's name, and what is known of its cause."""
    name = _NAMES.get(thread.signal, f"signal {thread.signal}")
    cause = _fault(name, thread) if thread.code > 0 else ""  # otherwise a program sent it
    return f"{name}, {cause}" if cause else name


def _fault(name: str, thread: Snapshot) -> str:
    pc, sp = thread.registers[thread.cpu.pc], thread.registers[thread.cpu.sp]
    if name == "SIGSEGV" and (name, thread.code) in _CODES:
        if pc < _NULL_PAGE:
            return "a call through a null pointer"
        if thread.address < _NULL_PAGE:
            return f"a null pointer was used (address {thread.address:#x})"
        if thread.address != pc and (0 <= sp - thread.address < _NEAR_THE_STACK or not thread.read(sp, 1)):
            return "stack overflow"
    return _CODES.get((name, thread.code), "").format(thread.address)
