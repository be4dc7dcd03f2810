/* Stages a box of a convolution's input, with its halo, for a stride of 1. */

#include "rows.h"

#define X_TILES DIV_CEIL(OUT_X, TILE_X)
#define Y_TILES DIV_CEIL(OUT_Y, TILE_Y)
#define Z_TILES DIV_CEIL(OUT_Z, TILE_Z)
#define BOXES (X_TILES * Y_TILES * Z_TILES)
#define TAPS (KERNEL_Z * KERNEL_Y * KERNEL_X)
#define REACH(axis) ((KERNEL_##axis - 1) * DILATION_##axis)
/* Where staging starts in the scratch, so that the cells inside the halo are aligned. */
#define LEAD (ROUND_UP(BEFORE_X, LANES) - BEFORE_X)

typedef struct { idx t, z, y, x, depth, height, width; } Box;

INLINE Box box_of(idx t, idx index) {
    Box box = {t, index / (X_TILES * Y_TILES) % Z_TILES * TILE_Z, index / X_TILES % Y_TILES * TILE_Y,
               index % X_TILES * TILE_X};
    box.depth = OUT_Z % TILE_Z ? MIN(TILE_Z, OUT_Z - box.z) : TILE_Z;
    box.height = OUT_Y % TILE_Y ? MIN(TILE_Y, OUT_Y - box.y) : TILE_Y;
    box.width = OUT_X % TILE_X ? MIN(TILE_X, OUT_X - box.x) : TILE_X;
    return box;
}

INLINE void stage_box(Args a, float *staged, idx first, idx channels, Box box) {
    for (idx i = 0; i < channels; i++)
        for (idx z = 0; z < box.depth + REACH(Z); z++)
            for (idx y = 0; y < box.height + REACH(Y); y++)
                stage_row(a, staged + i * CHANNEL_PITCH + z * PLANE_PITCH + y * ROW_PITCH, first + i,
                          box.t, box.z + z - BEFORE_Z, box.y + y - BEFORE_Y, box.x - BEFORE_X, box.width + REACH(X));
}
