/* The loss and the optimizers. They follow model/example.rs and train/optimizer.rs. */

#include "device.cuh"

/* A block has one field of one sample. It stores that field's loss, and adds its gradient. */
struct Loss {
    Rows predicted, truth, weights, gradient, losses;
    wide cells, takes_root;
};

KERNEL loss(const Loss p) {
    const float *predicted = own(p.predicted) + BLOCK * p.cells, *truth = own(p.truth) + BLOCK * p.cells;
    double squares = 0;
    for (wide i = THREAD; i < p.cells; i += THREADS) squares += ((double)predicted[i] - truth[i]) * ((double)predicted[i] - truth[i]);
    const double square = block_sum(squares) / p.cells, weight = own(p.weights)[BLOCK];
    const float factor = weight * (!p.takes_root ? 2 : square > 1e-30 ? 1 / sqrt(square) : 0) / p.cells;
    for (wide i = THREAD; i < p.cells; i += THREADS) own(p.gradient)[BLOCK * p.cells + i] += factor * (predicted[i] - truth[i]);
    if (THREAD == 0) own(p.losses)[BLOCK] = weight * (p.takes_root ? sqrt(square) : square);
}

/* Each block leaves a double: its part of the sum of squares. */
struct Squares {
    Rows values, parts;
    wide length;
};

KERNEL squares(const Squares p) {
    double sum = 0;
    for (wide i = (wide)blockIdx.x * THREADS + THREAD; i < p.length; i += (wide)gridDim.x * THREADS) sum += (double)p.values.first[i] * p.values.first[i];
    sum = block_sum(sum);
    if (THREAD == 0) ((double *)p.parts.first)[BLOCK] = sum;
}

/* A tensor that this step has not used has a scale of 0. */
struct Update { float scale, rate, decay, forgetting[3], corrections[3], has_previous; };
struct Piece { wide slot, start, end; };

/* A block has one piece of one tensor. */
struct Optimize {
    Rows weights, gradient, moments[4], pieces, updates;
    wide is_adan;
};

KERNEL optimize(const Optimize p) {
    const Piece piece = ((const Piece *)p.pieces.first)[BLOCK];
    const Update u = ((const Update *)p.updates.first)[piece.slot];
    for (wide i = piece.start + THREAD; i < piece.end && u.scale != 0; i += THREADS) {
        const float slope = u.scale * p.gradient.first[i], weight = p.weights.first[i];
        const auto blend = [&](int moment, float value) { return p.moments[moment].first[i] += u.forgetting[moment] * (value - p.moments[moment].first[i]); };
        const float mean = u.corrections[0] * blend(0, slope);
        if (p.is_adan) {
            const float lookahead = 1 - u.forgetting[1], difference = u.has_previous * (slope - p.moments[3].first[i]);
            const float ahead = slope + lookahead * difference, direction = mean + lookahead * u.corrections[1] * blend(1, difference);
            p.weights.first[i] = (weight - u.rate * direction / (sqrtf(u.corrections[2] * blend(2, ahead * ahead)) + EPSILON)) / (1 + u.decay);
            p.moments[3].first[i] = slope;
        } else {
            p.weights.first[i] = weight - (u.decay * weight + u.rate * mean / (sqrtf(u.corrections[1] * blend(1, slope * slope)) + EPSILON));
        }
        p.gradient.first[i] = 0;
    }
}
