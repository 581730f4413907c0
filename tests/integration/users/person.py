"""Calls a Client's methods for a test that is another user: one JSON line in, one out."""

import json
import os
import sys

from warlockd import Client, Command, Task, WarlockdError

FIELDS = ("id", "tag", "status", "result", "error", "output")


class Caller(Client):
    def listen(self):
        self.events = self.subscribe("*")

    def hear(self):
        event = next(self.events)
        return event.name, event.task_id

    def ask(self, op, **fields):
        return self.request(op, **fields)

    def set_variables(self, **variables):
        os.environ.update(variables)

    def shell(self, line):
        return self.wait(self.exec(Command(line)), 30)

    def read(self, task_id):
        return "".join(self.follow(task_id))


if __name__ == "__main__":
    client = Caller(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        method, args, kwargs = json.loads(line)
        try:
            value = getattr(client, method)(*args, **kwargs)
            answer = (
                None,
                {name: getattr(value, name) for name in FIELDS} if isinstance(value, Task) else value,
            )
        except WarlockdError as error:
            answer = type(error).__name__, str(error)
        print(json.dumps(answer), flush=True)
