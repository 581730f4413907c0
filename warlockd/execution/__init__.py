"""The daemon's end of fork servers, runners, runs and their output.

The daemon gives `executor` a `RunSpec` (`specs`) and an observer. The executor queues the run at a
`fork_server` for that kind of process, which forks `runners`. Once a runner is free, the run (`runs`) sends
it the job over a `channel`, collects its `output`, and enforces the timeout. When no process of the run is
left, the observer gets an `outcome`. `reaper` cleans up after a fork server that dies, and
`leftovers` after a daemon that died with it.

`run_states` and `fork_server_states` hold every state and move, as tables: read them first. Fork servers
and runners run as the user, so `messages` validates all that they send. Their own code is in
`warlockd.runner`.
"""
