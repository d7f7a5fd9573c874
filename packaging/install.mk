# Installing, and packing for others to install. See docs/install.md.

VERSION := $(shell sed -n 's/.*define DFRUN_VERSION "\(.*\)"/\1/p' cli/version.h)
# Not every shell expands the tilde in PREFIX=~/.local.
INSTALL_ROOT = $(DESTDIR)$(if $(filter ~/%,$(PREFIX)),$(HOME)$(PREFIX:~%=%),$(PREFIX))
# Debian's modules are for Debian's interpreter, which need not be the first on PATH.
SYSTEM_PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
PYTHON_TESTS = DFRUN=$(abspath $(BUILD)/dfrun) $(SYSTEM_PYTHON) -B -m unittest discover -s tests/packaging

.PHONY: install uninstall deb dist test-packaging test-deb test-slurm test-toolchains

install: all
	packaging/install-files "$(INSTALL_ROOT)" $(BUILD)

uninstall:
	packaging/uninstall-files "$(INSTALL_ROOT)"

deb:
	@scripts/install-packages build deb
	@$(MAKE) -s -j$(JOBS) all
	packaging/make-deb $(BUILD) $(VERSION)

dist:
	@git ls-files --error-unmatch Makefile >/dev/null 2>&1 || { echo "make dist needs a git checkout" >&2; false; }
	@git diff --quiet HEAD || echo "warning: the archive leaves out changes that are not committed" >&2
	@mkdir -p $(BUILD)
	git archive --prefix=dfrun-$(VERSION)/ --output $(BUILD)/dfrun-$(VERSION).tar.gz HEAD

test-packaging: all
	$(PYTHON_TESTS) $(PACKAGING_FLAGS)

test-deb: deb
	@scripts/install-packages deb-test
	$(PYTHON_TESTS) -p 'deb_test.py'

test-slurm:
	@scripts/install-packages build slurm
	@$(MAKE) -s -j$(JOBS) all
	$(if $(filter 0,$(shell id -u)),,sudo) examples/cluster/try-slurm $(BUILD)/dfrun

test-toolchains:
	@scripts/install-packages build test toolchains
	JOBS=$(JOBS) scripts/test-toolchains $(BUILD)

.PHONY: lint-examples
lint: lint-examples
lint-examples:
	@scripts/install-packages lint
	shellcheck examples/cluster/try-slurm examples/cluster/train.sbatch
