DISCOC := target/release/discoc

.PHONY: build demo test hdf5

build: hdf5
	cargo build --release --locked

demo: build
	$(DISCOC) simulate diffusion-reaction --out demo/reaction.hdf5
	$(DISCOC) compile quick --like demo/reaction.hdf5
	$(DISCOC) train quick demo/reaction.hdf5 --minutes 2.5 --horizon 4 --noise 0.003 --out demo/model --overwrite
	$(DISCOC) eval demo/model demo/reaction.hdf5

test: hdf5
	cargo test --locked

hdf5:
	@sh .ci/install-hdf5
