"""Runs a build's tests on devices. docs/architecture.md follows one test from its selection to its record."""
