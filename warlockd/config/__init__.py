"""Turns config files into a checked `Config`, and keeps the last good version of each file.

Start at `load`, whose `ConfigSource` finds the main file and those in conf.d, and reads them with `files`.
`syntax` parses a file into plain tables. `document` picks its environment and builds its schedules, while
`reader` checks each table against the declarations in `settings` and `kinds`. `resolve` then fills in the
defaults that depend on the host, and gives the `Config` of `resolved`. On a reload, `changes` says how two
configs differ.

Two tools use the same parts. `reference` generates the settings page and the JSON Schemas, and `crontab` and
`appfile` import a crontab.
"""
