"""RQ at its best: a Unix socket, no handshake per fork, and all that a job needs imported before forking."""

import os

import rq.group
import rq.repeat
import rq.results
import work  # noqa: F401
from redis import Redis

redis = Redis(unix_socket_path=f"{os.environ['BENCH_FOLDER']}/redis.sock", protocol=2, driver_info=None)
queue = rq.Queue(connection=redis)

if __name__ == "__main__":
    rq.Worker([queue], connection=redis).work(with_scheduler=True)
