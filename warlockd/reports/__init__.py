"""Answers to an operator's questions, as data that any front end can show.

`status` says what needs attention, `why` explains one schedule by the rules in `verdicts`, and `metrics`
builds Prometheus metrics. Each takes a `Client` and returns plain values. `lookup` turns a typed id or tag
into a task, `offline` reads the files when no daemon is running, and `phrases` and `clock` supply the
wording that reports share. Nothing here prints, or knows about terminals.

Commands have to start quickly. The reply types are therefore imported for the type checker only, and the
config and the history only by a report that needs them.
"""
