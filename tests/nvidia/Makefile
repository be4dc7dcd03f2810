# Stand-ins for NVIDIA's libraries, over discoc's emulator. With their folder on LD_LIBRARY_PATH, --device cuda runs on them.
OUT := ../../target/nvidia
KERNELS := $(abspath ../../src/backend/cuda/kernels)
NAMES := libcuda.so.1 libnvrtc.so.13 libcublas.so.13 libnccl.so.2
# They stay loaded when a program has only looked whether they are there.
BUILD = $(CXX) -std=c++17 -O1 -U_FORTIFY_SOURCE -fPIC -shared -I $(KERNELS) -Wl,-z,nodelete,-soname,$(@F) -o $@
WITH_DRIVER = $(OUT)/libcuda.so.1 -Wl,-rpath,'$$ORIGIN'

# The plain names are tried first, and would otherwise find an installed toolkit.
all: $(addprefix $(OUT)/,$(NAMES))
	for name in $(NAMES); do ln -sf $$name $(OUT)/$${name%.*}; done

$(OUT)/libcuda.so.1: context.cpp memory.cpp streams.cpp kernels.cpp $(KERNELS)/emulator.cpp stand_in.h $(KERNELS)/shim.h $(KERNELS)/host.h | $(OUT)
	$(BUILD) $(filter %.cpp,$^)

$(OUT)/libnvrtc.so.13: nvrtc.cpp stand_in.h | $(OUT)
	$(BUILD) -DKERNELS='"$(KERNELS)"' $<

$(OUT)/libcublas.so.13: cublas.cpp $(OUT)/libcuda.so.1
	$(BUILD) $< $(WITH_DRIVER)

$(OUT)/libnccl.so.2: nccl.cpp $(OUT)/libcuda.so.1
	$(BUILD) $< $(WITH_DRIVER)

$(OUT):
	mkdir -p $@
