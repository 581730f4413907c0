import os
import pickle
import subprocess
import sys

SCRIPT = """
import enum, sys
from warlockd.client.by_value import dumps

class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"

class Base:
    kinds = {"a", "b", "c", ("d", None)}

class Cache(Base):
    def size(self):
        return len(self.kinds)

WARM = frozenset(Colour)

def main():
    return Cache().size(), Colour.RED in WARM, [word in {"x", "y", "z"} for word in "xq"]

sys.stdout.buffer.write(dumps(main, stable=True)[0])
"""


def test_every_process_makes_the_same_working_pickle():
    [only] = {
        subprocess.check_output([sys.executable, "-c", SCRIPT], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "1234"
    }
    assert pickle.loads(only)() == (4, True, [True, False])
