import os

import work
from celery import Celery

app = Celery(broker=f"redis+socket://{os.environ['BENCH_FOLDER']}/redis.sock")
app.conf.task_ignore_result = True
stamp = app.task(work.stamp)
