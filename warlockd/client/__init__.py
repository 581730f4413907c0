"""The library through which an application submits tasks and asks about them.

Start at `methods`, which has every public method, written once as a coroutine. A method checks its
arguments (`fields`) and runs a request from `operations`, which knows when to resend. A
`transport` finds the daemon and supplies a `connection`, and `results` turns the reply into a `Task` or a
`Run`. Only the transport differs between the two clients: the one in `asynchronous` suspends to wait, and
the one in `blocking` blocks the thread.

`submissions` builds the request that makes a task. It takes the action from `actions`, which looks for a
name that a run can import (`names`, `modules`) and otherwise makes a pickle (`by_value`). It adds the
caller's `context`, with its `restrictions` and an `interpreter` that can run it. In a process that uses
Django, `sites` describes the site, and `testing` keeps a test's requests from the daemon.

Applications pay for what this package imports, so it uses only light parts of the standard library, and
loads cloudpickle only to send a closure. For the same reason, modules with no public signature leave their
annotations unevaluated.
"""
