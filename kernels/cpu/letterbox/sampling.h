/* The way back: planes that cover a canvas, sampled at given positions. padserve.core.maps works those out. */
#ifndef SAMPLING_H
#define SAMPLING_H

#include "../pad.h"

/* Pairs are height, then width. Both tensors are in C order. Positions ascend, and an element's centre is at 0.5. */
typedef struct {
    int64_t planes, source[2], size[2];
    int64_t width; /* of an element. For blending, 1 means uint8, 4 float and 8 double */
    bool is_nearest;
    const double *positions[2];
    const uint8_t *input;
    uint8_t *output;
} pad_sampling;

/* False if there is no memory. */
bool pad_sample(const pad_sampling *job);

#endif
