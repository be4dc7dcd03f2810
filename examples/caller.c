/* Advances a state with an exported operator. Both files are raw 32-bit floats, [field][grid...].
 *
 *     discoc export operator.safetensors --out exported && make -C exported
 *     cc examples/caller.c -I exported exported/libdisco_operator.a -lm -o caller
 *     ./caller state.raw 8 later.raw
 */

#include <stdio.h>
#include <stdlib.h>

#include "disco_operator.h"

static float u[DISCO_OPERATOR_STATE_LEN];
static char workspace[DISCO_OPERATOR_WORKSPACE_BYTES];

int main(int argc, char **argv) {
    if (argc != 4) return fprintf(stderr, "usage: caller STATE FRAMES LATER\n"), 2;
    FILE *file = fopen(argv[1], "rb");
    if (!file || fread(u, sizeof u, 1, file) != 1) return fprintf(stderr, "cannot read a state from %s\n", argv[1]), 1;
    fclose(file);

    const double dt = DISCO_OPERATOR_TIME_STEP;
    for (int frame = 0; frame < atoi(argv[2]); frame++) {
        const int status = disco_operator_step(frame * dt, dt, u, NULL, workspace);
        if (status != DISCO_OPERATOR_OK) return fprintf(stderr, "step %d failed with status %d\n", frame, status), 1;
    }

    file = fopen(argv[3], "wb");
    if (!file || fwrite(u, sizeof u, 1, file) != 1 || fclose(file)) return perror(argv[3]), 1;
    return 0;
}
