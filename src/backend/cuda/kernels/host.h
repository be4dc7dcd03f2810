/* How an emulated thread learns where it is, and waits for the others. */

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Host {
    unsigned thread, block_x, block_y, blocks_x;
    /* Returns when the other threads have caught up. */
    void (*pause)(Host *host, State state);
    /* The bits that a warp's lanes offer, in even and in odd shuffles, and which of those this one is. */
    unsigned long long offered[2][32];
    unsigned turn;
};
