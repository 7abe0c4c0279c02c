"""Helpers for this machine that keep no state: files, processes, locks, secrets and version control."""
