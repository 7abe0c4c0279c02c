"""Showing where a program was when it crashed or timed out. observe/preload/stacks.h is the half that runs in it."""
