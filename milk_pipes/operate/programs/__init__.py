"""The kinds of program that a unit can be. All that differs between kinds is behind `ProgramKind`.

To add a kind:

1. In `model.units`, name it in `Kind`, and have `Program.of` take its words from the configuration.
2. Write a module here with a class that has the methods of `protocol.ProgramKind`.
3. In `kinds`, add it to `KINDS`, and have `presumed_kind` select it.
4. If conf.toml needs a new key for it, declare that in `milk_config`: `schema`, `validate` and `model`.
"""
