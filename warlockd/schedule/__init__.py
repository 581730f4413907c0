"""When things are due. Everything here is pure: the time is always an argument.

`when.py` reads a schedule's `when`, with `cron.py` and `fields.py` for cron expressions. `catchup.py` has the
rules for missed occurrences, which read the records of `record.py` and end in a `decision.py` decision.
`plan.py` plays the same rules forward, for `warlockd plan`.
"""
