"""Gives each run the random numbers that a script would get, though all start from one copy of a preload.

A generator that was seeded from the system or the clock is seeded anew in each runner. One that the app
seeded with a constant keeps its state. Nothing in a generator says which it is, so the fork server imports
the preload a second time: a state that comes out the same twice is the app's choice. That second import is
spared where there are only the global generators of `random` and numpy, and nobody has seeded those.
"""

import gc
import os
import sys
import time
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORDS = 624
"""A Mersenne Twister replaces its state after this many draws of 32 bits."""
_first_states: "list[Any]" = []
"""The state that the global generator of `random` began with."""


def watch() -> None:
    """Call this before the imports."""
    if "random" in sys.modules:
        _note_first_state()
    else:
        sys.meta_path.insert(0, _RandomFinder)


def renew_in_runs(notes: "dict[str, Any]") -> bool:
    """Call this after the imports. Returns False if they must be repeated, with the same `notes`."""
    if _RandomFinder in sys.meta_path:
        sys.meta_path.remove(_RandomFinder)
    stateless = _instances("random", "SystemRandom")
    generators = [each for each in _instances("random", "Random") if each not in stateless]
    generators += _instances("numpy.random", "BitGenerator")
    in_doubt = {id(each): _fingerprint(each) for each in generators if not _is_untouched(each)}
    if in_doubt and "generators" not in notes:
        notes["generators"] = list(in_doubt.values())
        if any(id(each) in in_doubt for each in _global_generators()):
            time.sleep(1.001 - time.time() % 1)  # `seed(int(time.time()))` must not come out the same.
        return False
    chosen = [each for each in generators if in_doubt.get(id(each)) in notes.get("generators", ())]
    fresh = [each for each in generators if each not in chosen]
    builtin = _global_generators()[0]
    state = builtin.getstate() if builtin in chosen else None
    fresh = [each for each in fresh if each is not builtin]  # `random` has a fork handler of its own.
    legacy = [each for each in _instances("numpy.random", "RandomState") if each._bit_generator in fresh]
    fork_server = os.getpid()

    def renew() -> None:
        if os.getppid() != fork_server:
            return  # A run's own forks behave as a script's do.
        if state:
            builtin.setstate(state)
        for generator in fresh:
            _seed(generator)
        for generator in legacy:
            generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})

    if state or fresh:
        os.register_at_fork(after_in_child=renew)
    return True


class _RandomFinder:
    """An import finder that notes the state of `random` as soon as that is imported."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name) if name == "random" else None
        if spec is None or spec.loader is None:
            return None

        def exec_module(module: object) -> None:
            del spec.loader.exec_module
            spec.loader.exec_module(module)
            _note_first_state()

        spec.loader.exec_module = exec_module
        found: ModuleSpec = spec
        return found


def _note_first_state() -> None:
    if builtin := _global_generators()[0]:
        _first_states.append(builtin.getstate())


def _global_generators() -> "tuple[Any, Any]":
    numpys = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    return getattr(sys.modules.get("random"), "_inst", None), getattr(numpys, "_bit_generator", None)


def _instances(module: str, name: str) -> "list[Any]":
    if not isinstance(base := getattr(sys.modules.get(module), name, None), type):
        return []
    kinds = [base]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    # An instance of a class that is written in C does not refer to its class, so `get_referrers` misses it.
    wanted = set(map(id, kinds))
    return [item for item in gc.get_objects() if id(type(item)) in wanted]


def _is_untouched(generator: "Any") -> bool:
    """Whether this is a global generator that still follows from the seed that its library gave it."""
    builtin, numpys = _global_generators()
    if generator is builtin and _first_states:
        words, copy = generator.getstate()[1][:_WORDS], type(generator)()
        copy.setstate(_first_states[0])
        for _ in range(100):  # Some libraries draw a few numbers as they are imported.
            if copy.getstate()[1][:_WORDS] == words:
                return True
            copy.getrandbits(32 * _WORDS)
    if generator is numpys and (seed := generator._seed_seq):
        is_automatic = isinstance(seed.entropy, int) and seed.entropy >= 2**64
        return is_automatic and _fingerprint(type(generator)(seed)) == _fingerprint(generator)
    return False


def _fingerprint(generator: "Any") -> int:
    import binascii
    import pickle

    state = sys.modules["_random"].Random.getstate(generator) if _is_standard(generator) else generator.state
    return binascii.crc32(pickle.dumps(state))


def _seed(generator: "Any") -> None:
    if _is_standard(generator):
        sys.modules["random"].Random.seed(generator)
    else:
        generator.__setstate__(type(generator)().__getstate__())  # This renews what `spawn` draws on too.


def _is_standard(generator: object) -> bool:
    return isinstance(generator, sys.modules["random"].Random)
