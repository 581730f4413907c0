"""The one queue. Submitted tasks, intervals, schedules and error handlers all go through it.

The engine decides, and has no sockets, processes or timers. Its owner gives it a store and a clock, calls
`Engine.advance` in each turn, starts what it says to start, and tells it how each run ended.

Read `lifecycle.py` and `admission.py` first: they are the rules, as pure functions. `intake.py` takes tasks
in, `dispatcher.py` finds the next to start, and `queue.py` starts, ends and cancels them. `lending.py` lets a
task start in the slot of a run that waits for it. `scheduler.py` and `occurrences.py` only insert tasks.
`reasons.py`, `alerts.py` and `troubles.py` put into words what is held up. `engine.py` joins the parts.
"""
