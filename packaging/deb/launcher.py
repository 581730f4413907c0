from warlockd import _bundled

_bundled.prefer()

from warlockd.cli import main  # noqa: E402

main()
