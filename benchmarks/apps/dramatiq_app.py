import os

import dramatiq
import work
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=f"unix://{os.environ['BENCH_FOLDER']}/redis.sock"))
stamp = dramatiq.actor(work.stamp)
