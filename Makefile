# The commands of the README. CMake does the building; see CMakePresets.json.

JOBS ?= $(shell nproc)
# Many tests wait for a timeout or for another process, so two share each core.
TEST_JOBS ?= $(shell echo $$((2 * $(JOBS))))
CMAKE_FLAGS ?=
PREFIX ?= /usr/local

TESTED = -DGPUWIRE_TESTS=ON -DGPUWIRE_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/build/venv/bin/python \
         -DONNXRUNTIME_ROOT=$(CURDIR)/build/inference/env

.PHONY: build demo test inference-env all-targets test-vm test-stacks lint format install deb wheel docs clean

build:
	cmake --preset default $(CMAKE_FLAGS)
	cmake --build build -j $(JOBS) --target gpuwire gpuwire_command

demo:
	scripts/install-packages build
	$(MAKE) build
	build/bin/gpuwire run examples/demo.yaml --portable --seconds 3

test:
	scripts/install-packages build bypass test
	scripts/fetch-prometheus || echo "The test with Prometheus will be skipped" >&2
	scripts/python-env
	cmake --preset default $(TESTED) $(CMAKE_FLAGS)
	$(MAKE) -j 2 inference-env all-targets
	cmake --preset default
	$(MAKE) all-targets
	ctest --test-dir build -j $(TEST_JOBS) --output-on-failure --no-tests=error || \
	  (grep -a '^FAILED \|^ERROR ' build/Testing/Temporary/LastTest.log; false) # Python's cases.

# The first mostly waits for downloads, so it runs beside the second. Only one example needs it.
inference-env:
	scripts/inference-env || echo "The tests of the inference examples will be skipped" >&2

all-targets:
	cmake --build build -j $(JOBS)

test-vm:
	scripts/install-packages build bypass test vm
	cmake --preset default -DGPUWIRE_TESTS=ON $(CMAKE_FLAGS)
	cmake --build build -j $(JOBS)
	scripts/test-vm

test-stacks:
	scripts/install-packages build wheel
	scripts/test-stacks

lint:
	scripts/install-packages build bypass test lint
	scripts/python-env
	cmake --preset default $(TESTED) $(CMAKE_FLAGS)
	scripts/lint $(JOBS)

format:
	git ls-files -co --exclude-standard '*.h' '*.c' '*.cpp' '*.cu' '*.cuh' | xargs clang-format-19 -i
	build/venv/bin/ruff format

install: override CMAKE_FLAGS += -DCMAKE_INSTALL_PREFIX=$(abspath $(PREFIX))
install: build
	cmake --install build

deb:
	scripts/install-packages build deb
	$(MAKE) build
	cd build && cpack

wheel:
	scripts/install-packages build bypass wheel
	scripts/build-wheels

docs:
	scripts/install-packages docs
	python3 -m venv build/docs-venv
	build/docs-venv/bin/pip install --quiet --disable-pip-version-check -r docs/site/requirements.txt
	build/docs-venv/bin/mkdocs build --config-file docs/site/mkdocs.yml

clean:
	rm -rf build build-*
