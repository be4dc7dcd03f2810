# Written by discoc @VERSION@. `make` builds the libraries, and `make test` checks them.
# The kernels use the widest vectors that the flags allow: drop -march=native to build for other machines.

CFLAGS = -O2 -march=native
NVCC = nvcc
NVCCFLAGS = -O2 -arch=native
COMPILE = @COMPILE@
OBJECTS = @name@.o @OBJECTS@

all: lib@name@.a lib@name@.so

test: selftest
	./selftest

%.o: %.@SOURCE@ @name@.h
	$(COMPILE) -c $< -o $@

lib@name@.a: $(OBJECTS)
	$(RM) $@
	$(AR) rcs $@ $^

lib@name@.so: $(OBJECTS)
	$(COMPILE) -shared $^ -lm -o $@

selftest: selftest.c $(OBJECTS)
	$(COMPILE) $^ -lm -o $@

clean:
	$(RM) $(OBJECTS) lib@name@.a lib@name@.so selftest

.PHONY: all test clean
