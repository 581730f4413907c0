"""The daemon: what turns the engine into a service.

`daemon.py` wires the parts together and fixes the order of a turn, and `states.py` says how it stops.
Requests arrive through `api/`. `supervisor.py` gives each task that the engine starts to the executor, and
reports its end. `access.py` says who may do what, and `reload.py` takes up a changed config.
"""
