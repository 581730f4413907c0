"""`schedule.db`: one record for each configured schedule, which catch-up decides by.

`history.py` is the interface that the daemon and the command line use, and `storage.py` the file behind it.
"""

from warlockd.store.history.history import History as History
