/* How an emulated thread learns where it is, and waits for the others. */

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

/* One block of a launch. `seed` chooses the order of its threads. */
struct Block {
    unsigned parameter_bytes, threads, x, y, blocks_x, blocks_y, seed;
};

struct Host {
    unsigned thread, block_x, block_y, blocks_x, blocks_y;
    /* Shared memory ends here, before a page that may not be touched. */
    float *shared_end;
    /* Returns when the other threads have caught up. */
    void (*pause)(Host *host, State state);
    /* The bits that a warp's lanes offer, in even and in odd exchanges, and which of those this one is. */
    unsigned offered[2][32][6];
    unsigned turn;
};

/* What the emulator needs to know of a kernel. */
struct Entry {
    void (*enter)(const void *parameters, Host *host);
    unsigned parameter_bytes, threads;
};
