"""Watching what a command or a test reads and writes, so that nothing has to be guessed from its arguments.

`watcher` runs it with the C library in `preload/`, which logs events. `strace` gives the same events for a program that
the library cannot enter. `logs` reads them, using `paths` to give each file one name. `inputs` says later whether any
input has changed. `footprint` turns a test's log into its record.
"""
