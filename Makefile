DISCOC := target/release/discoc
# Such as `make build FEATURES=mpi`.
FEATURES :=
# The acceptance checks and their cases, if they are beside the checkout.
CHECKS := ../shared
KIT_CASES := accept.py checks cases/operators cases/models cases/files/pdebench/2D_CFD_Rand_M0.1_* data/diffreact_128.h5
KIT := dist/gpu-kit

# What the pretrained model sees: random equations of each rank, number of fields and kind of boundary.
FAMILIES := 1 2 3 1-walls 2-walls 3-walls
LINES := grid=128,length=2..10,frames=20,trajectories=160,reuse=4
PLANES := grid=24x24,frames=20,trajectories=120,reuse=16
PRETRAINING := $(FAMILIES:%=simulate:random-%,$(LINES)) $(FAMILIES:%=simulate:random-%,$(PLANES))
# A finely resolved line may move many cells in a frame, and more steps cost little there.
WIDER := --set rounds=4 --set crossed=true --set hidden=32 --set 'substeps=[0,16,2,2][rank]'

.PHONY: build demo pretrained wheel gpu-kit test test-binaries hdf5

build: hdf5
	cargo build --release --locked --features "$(FEATURES)"

demo: build
	$(DISCOC) simulate diffusion-reaction --out demo/reaction.hdf5
	$(DISCOC) compile quick --like demo/reaction.hdf5
	$(DISCOC) train quick demo/reaction.hdf5 --minutes 2 --out demo/model --overwrite
	$(DISCOC) eval demo/model demo/reaction.hdf5 --report demo/report.html

# It goes on where it stopped. Remove target/pretraining to start again.
# Longer rollouts in validation would have one odd equation shorten the solver's steps for all.
pretrained: build
	$(DISCOC) train quick $(PRETRAINING) $(WIDER) --general true --steps 12000 --rate 5e-3 --valid-horizon 1 --out target/pretraining --resume
	cp target/pretraining/best.safetensors models/pretrained.safetensors
	$(MAKE) build

wheel:
	python3 -m pip wheel --no-deps --wheel-dir dist .

# For a machine with a GPU and PyTorch, but no Rust or HDF5. It takes cmake 3.26 or later.
gpu-kit:
	cargo build --release --locked --features static
	rm -rf $(KIT) && mkdir -p $(KIT)/operators
	cp -r $(DISCOC) benches/gpu.py benches/compare.py benches/peer $(KIT)
	cp operators/disco.disco $(KIT)/operators
	strip $(KIT)/discoc
	if [ -f $(CHECKS)/accept.py ]; then (cd $(CHECKS) && tar c $(KIT_CASES)) | tar x -C $(KIT) && chmod -R u+w $(KIT); fi
	tar -C $(dir $(KIT)) --exclude __pycache__ -czf $(KIT).tar.gz gpu-kit
	rm -r $(KIT)

test: test-binaries .venv/installed
	cargo test --locked --workspace --features "$(FEATURES)"
	PYTHONPATH=$(CURDIR)/python .venv/bin/pytest

# One build serves the Rust tests and, as a module beside its sources, the Python tests.
test-binaries: hdf5
	cargo build --locked --workspace --lib --tests --features "$(FEATURES)"
	install target/debug/lib_native.so python/discoc/_native.abi3.so

.venv/installed: python/tests/requirements.txt
	python3 -m venv .venv
	.venv/bin/pip install --quiet --no-compile --requirement $<
	touch $@

hdf5:
	@sh .ci/install-hdf5
