BUILD_DEPENDS = $(shell sed -n '/^Build-Depends:/,/^[^ ]/s/^ //p' packaging/deb/control)

.PHONY: deb test-system

deb:
	@packaging/require '$(BUILD_DEPENDS) build-essential'
	packaging/deb/build

test-system: deb $(VENV)/.installed-test
	@test "$$(id -u)" = 0 || { echo 'make test-system boots containers, which needs root' >&2; exit 1; }
	@packaging/require 'lintian, mmdebstrap, systemd-container'
	$(BIN)/python -m tests.system.roots
	$(BIN)/pytest tests/system -n 2 --dist loadgroup $(ARGS)
