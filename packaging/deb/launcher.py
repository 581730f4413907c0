"""The package's `warlockd` program. It prefers the bundled libraries before anything imports them."""

from warlockd import _bundled

_bundled.prefer()

from warlockd.cli import main  # noqa: E402

main()
