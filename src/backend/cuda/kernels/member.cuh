/* What its launch needs to know of a kernel. */
constexpr idx arguments = ARGUMENTS, blocks = BLOCKS, shared_floats = SHARED_FLOATS;
typedef Arguments<arguments> Args;
