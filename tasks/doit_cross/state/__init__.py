"""What a run remembers and owns: its records and digests, the files that are ours to delete, and the tests' journal."""
