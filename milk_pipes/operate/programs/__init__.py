"""The kinds of program that a unit can be. Each has a driver: a class that fits `protocol.Driver`.

To add a kind, with a key of conf.toml that selects it as `exec` and `command` do:

1. In `milk_config`, add the key wherever `exec` is named:
   `schema.UNIT` declares it, `model.ComputeUnit` holds it, and `validate._units` says what goes with it.
   `schema.EXEC_KEYS` and `COMMAND_KEYS` keep a unit from inheriting another kind's keys from [defaults], and
   `resolve._sound_part` lets `check` reach the unit while other keys are wrong.
2. In `operate.model.units`, name it in `ProgramKind`, and have `Program.of` read the key.
3. Write its driver in a module here. One that takes milk's NAME:command can subclass `Fpsexec`.
4. In `kinds`, add the driver to `DRIVERS`, and have `presumed_kind` select it.

Nothing else in `operate` asks which kind a unit is. Outside it, name the key in `provision.drift._STRUCTURAL`
and docs/configuration.md. A kind with no FPS needs no `_sound_part`, but must be treated as `command` is in
`validate._unit_mentions` and `cli.choices._parameters`.
"""
