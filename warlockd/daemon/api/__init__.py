"""The socket, and the answers to its requests.

`server.py` accepts connections and hands each request, as `requests.py` declares it, to a handler in
`submissions.py`, `tasks.py` or `schedules.py`. `views.py` builds the answers, and `streams.py` holds the
requests that stay open.
"""
