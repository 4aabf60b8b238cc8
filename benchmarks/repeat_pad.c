/* Runs one pad a given number of times, for neon_estimate.py to count the instructions of.
 * Arguments: repeats, the instruction set's index, mode, width, then length, before and after for each axis. */
#include <stdlib.h>

#include "pad.h"

int main(int count, char **arguments) {
    static const uint8_t fill[16] = {1};
    const pad_isa *isa = pad_isa_at(atoi(arguments[2]));
    const int64_t width = atoi(arguments[4]);
    pad_plan plan = {.mode = (pad_mode)atoi(arguments[3]), .width = width, .fill_bytes = width, .fill = fill};
    for (char **axis = arguments + 5; axis < arguments + count; axis += 3) {
        const int64_t length = atoi(axis[0]), before = atoi(axis[1]);
        plan.axes[plan.rank++] = (pad_axis){length, 0, length, before, before + length + atoi(axis[2]), 0, 0};
    }
    pad_contiguous_strides(&plan);
    pad_program program;
    pad_compile(&program, &plan, isa);
    const uint8_t *input = calloc((size_t)program.input_end, 1);
    uint8_t *output = malloc((size_t)program.output_bytes);
    for (int left = atoi(arguments[1]); left; left--) pad_run(&program, isa, input, output, 1);
    return 0;
}
