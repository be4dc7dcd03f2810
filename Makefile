DISCOC := target/release/discoc
# Such as `make build FEATURES=mpi`.
FEATURES :=

.PHONY: build demo test hdf5

build: hdf5
	cargo build --release --locked --features "$(FEATURES)"

demo: build
	$(DISCOC) simulate diffusion-reaction --out demo/reaction.hdf5
	$(DISCOC) compile quick --like demo/reaction.hdf5
	$(DISCOC) train quick demo/reaction.hdf5 --minutes 2 --out demo/model --overwrite
	$(DISCOC) eval demo/model demo/reaction.hdf5 --report demo/report.html

test: hdf5
	cargo test --locked --features "$(FEATURES)"

hdf5:
	@sh .ci/install-hdf5
