"""Linux and systemd, each facility behind one small module. Nothing here knows about tasks.

Start with `loop`, the event loop, which takes its time from `clock`. `log` writes through `sinks` without
blocking. `processes`, `cgroups` and `credentials` start, contain and identify processes. `locks`, `detach`,
`notify` and `inotify` serve the daemon's start, its reports to systemd and its reloads. `libc` has the calls
that Python lacks.
"""
