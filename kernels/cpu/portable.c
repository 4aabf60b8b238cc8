/* Plain C, for processors with neither AVX2 nor NEON. */
#include <string.h>

#include "pad.h"

#define KERNEL static
#define INLINE static inline __attribute__((always_inline))
#define SHUFFLES false

typedef struct {
    uint8_t bytes[PAD_VECTOR];
} vector;

INLINE vector load(const uint8_t *from) {
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}
INLINE void store(uint8_t *to, vector value) { memcpy(to, &value, sizeof value); }

INLINE void shuffle_lane(uint8_t *to, const uint8_t *from, const uint8_t *pick) {
    for (int byte = 0; byte < PAD_LANE; byte++) to[byte] = from[pick[byte]];
}

INLINE vector shuffle_vector(const uint8_t *low, const uint8_t *high, const pad_shuffle *shuffle) {
    vector value = load(shuffle->fill);
    for (int byte = 0; byte < PAD_VECTOR; byte++)
        if (shuffle->pick[byte] < PAD_LANE) value.bytes[byte] = (byte < PAD_LANE ? low : high)[shuffle->pick[byte]];
    return value;
}

#include "walk.h"

#include "letterbox/portable.h"
#include "letterbox/sampling.h"

const pad_isa pad_portable = {
    "portable", NULL, cached, cached, NULL, letterbox, sample, store_levels, &pad_portable_passes,
};
