"""The test archive: packing one machine's builds, and taking them as another's."""
