// Builds each 16 bytes of the result from runs of bytes of up to two inputs, as a list says.
#pragma once

#include "common.h"

namespace tw {

// `list` has 16 bytes of the fill, 16 of zeros, the count of runs, and then a word for each run. The whole
// list applies P::kRepeats times, further on in each buffer.
template <class P, class T, class Second>
inline void rearrange(const T* __restrict first, Second second, const int32* list, T* __restrict y) {
    enum Origin { kFirst, kSecond, kFill, kZeros };
    uint8* const result = reinterpret_cast<uint8*>(y);
    const int count = list[8];
    int place = -16;
    for (int index = 0; index < count; ++index) {
        const int run = list[9 + index];
        const int offset = run & 0xffff, length = run >> 16 & 31, origin = run >> 21 & 3;
        const bool opens_vector = run >> 23;
        place += opens_vector ? 16 : 0;

        const uint8* from = reinterpret_cast<const uint8*>(list) + 16 * (origin == kZeros);
        int step = 0, last = 0;
        if (origin == kFirst) {
            from = reinterpret_cast<const uint8*>(first), step = P::kFirstStep, last = P::kFirstBytes - 16;
        }
        if constexpr (given<Second>) {
            if (origin == kSecond) {
                from = reinterpret_cast<const uint8*>(second), step = P::kSecondStep,
                last = P::kSecondBytes - 16;
            }
        }
        // A run enters its vector at the top, and the later ones push it down to its place.
        const auto push = [&](auto earlier) TW_ALWAYS {
            for (int n = 0; n < P::kRepeats; ++n) chess_prepare_for_pipelining {
                    const int at = offset + n * step, start = at < last ? at : last;
                    const auto bytes = aie::shuffle_down(aie::load_unaligned_v<16>(from + start), at - start);
                    uint8* const to = result + place + n * P::kResultStep;
                    aie::store_v(to, aie::shuffle_down_fill(earlier(to), bytes, length));
                }
        };
        if (opens_vector) {
            push([](const uint8*) TW_ALWAYS { return aie::zeros<uint8, 16>(); });
        } else {
            push([](const uint8* to) TW_ALWAYS { return aie::load_v<16>(to); });
        }
    }
}

}  // namespace tw
