"""The code that runs in the app's own interpreter: the fork server, its runners, and `current()`.

The daemon executes `start`, which calls `fork_server`. That sets up the app's `environment`, imports its
`preload`, and forks a `runner` on each request. A runner reads one job (`inputs`), checks the fork server
for `staleness`, calls the job's action (`actions`), does what an interpreter's `shutdown` would
(`finalizers`, `extensions`), and `reports` the result or the error (`failures`). `context` is the task's view
of its run, `script` its `__main__`, and `termination` what SIGTERM does to it. `orphans` finds and kills the
processes that a run leaves, unless a `keeper` holds them.

This package uses only the standard library, and little of that, because each import makes every fork slower.
It is loaded by path under a private name, beside any warlockd that the app has, so its imports are relative.
"""
