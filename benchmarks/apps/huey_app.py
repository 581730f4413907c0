import os

import work
from huey import SqliteHuey

huey = SqliteHuey(filename=f"{os.environ['BENCH_FOLDER']}/huey.db", fsync=True, results=False)
stamp = huey.task()(work.stamp)
