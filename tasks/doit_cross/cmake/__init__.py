"""CMake, CTest and the build tools that CMake generates for.

Configuring: `configure_run` runs CMake with our `defaults` and records what it read and wrote (`configured`).
`file_api` then reads the targets into a `codemodel`.

Building: `content_tracker` surrounds each pass of the build tool. `ninja` and `make` read its `rules` into a
`build_graph`, `rule_cleaner` removes old outputs before the pass, and `build_recorder` records the pass afterwards.
`inventory` knows which files are ours to remove.

Testing: `ctest` lists the tests through `ctest_lister`, and caches the list.
"""
