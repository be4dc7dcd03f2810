/* How an emulated thread learns where it is, and waits for the others. */

struct Host {
    unsigned thread, block_x, block_y, blocks_x;
    void (*barrier)();
    unsigned long long (*shuffle)(unsigned long long bits, int from_lane);
};
