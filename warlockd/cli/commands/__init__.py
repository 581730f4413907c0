"""The commands, in a module for each command or family.

A command reads its options, calls the client or a report, and prints the result through `render`. Its
docstring is its `--help` and its part of the man page. `warlockd --help` imports all of these modules, so
a command imports its report, its view and anything slow such as the config loader, in its body.
"""
