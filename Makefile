PYTHON ?= python3
VENV ?= .venv
# pip's arguments for torch, to choose a release or a build.
TORCH ?= torch torchvision
SIDE_BY_SIDE := --numprocesses 2 --dist loadfile
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo install test test-install lint docs

demo: $(READY)
	$(BIN)/mmx train configs/fusar_aconvnet.py
	$(BIN)/mmx test --show

install: $(READY)

test: $(READY)
	$(BIN)/pytest $(SIDE_BY_SIDE)

test-install: $(READY)
	$(BIN)/pytest $(SIDE_BY_SIDE) -m 'install or slow'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python tools/command_reference.py > docs/commands.md

# The last step: without libGL, only OpenCV's headless build loads. See mmx/openmmlab/opencv.py.
$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install $(TORCH)
	$(BIN)/python -m pip install -e '.[dev]'
	$(BIN)/python -c 'import cv2' 2>/dev/null || { \
		$(BIN)/python -m pip uninstall -y opencv-python && \
		$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless; }
	touch $@
