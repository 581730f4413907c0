"""The commands, in a module for each command or family.

A command reads its options, calls the client or a report, and prints the result through `render`. Its
docstring is its `--help` and its part of the man page. `warlockd --help` imports all of these modules, so
a command that needs something slow to import, such as the config loader, imports it in its body.
"""
