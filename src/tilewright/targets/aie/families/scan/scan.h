// Linear recurrences over time, with a channel in each lane. The state is float, and lasts from one firing to
// the next: a sequence takes kTurns firings of kSteps steps.
#pragma once

#include "float_math.h"

namespace tw {

template <class P, unsigned Elements>
TW_ALWAYS inline void begin_firing(unsigned firing, float* state) {
    lanes::round_to_even_and_saturate();
    if (firing % P::kTurns != 0) return;
    for (unsigned n = 0; n < Elements; n += lanes::kCount) aie::store_v(state + n, lanes::all(0.0f));
}

// h = decay h + drive. The decay is an input like the drive, or else one constant row.
template <class P, class T>
inline void scan(const T* __restrict drive, const T* __restrict decay, unsigned firing,
                 float* __restrict state, T* __restrict y) {
    using namespace lanes;
    begin_firing<P, P::kWidth>(firing, state);
    for (unsigned column = 0; column < P::kWidth; column += kCount) chess_prepare_for_pipelining {
            Floats h = aie::load_v<kCount>(state + column);
            for (unsigned step = 0; step < P::kSteps; ++step) chess_prepare_for_pipelining {
                    const unsigned at = step * P::kWidth + column;
                    const Floats factor =
                        as<float>(aie::load_v<kCount>(decay + (P::kFixedDecay ? column : at)));
                    h = aie::add(as<float>(aie::load_v<kCount>(drive + at)), math::product<T>(factor, h));
                    aie::store_v(y + at, as<T>(h));
                }
            aie::store_v(state + column, h);
        }
}

// The IR's SelectiveScan. For each step, `channels` has a row of step sizes and a row of inputs, and `shared`
// a row that writes the states and a row that reads them. `rates` are in octaves, a row for each state.
template <class P, class T>
inline void selective_scan(const T* __restrict channels, const T* __restrict shared,
                           const T* __restrict rates, unsigned firing, float* __restrict state,
                           T* __restrict y) {
    using namespace lanes;
    begin_firing<P, P::kStates * P::kWidth>(firing, state);
    for (unsigned step = 0; step < P::kSteps; ++step) {
        for (unsigned column = 0; column < P::kWidth; column += kCount) chess_prepare_for_pipelining {
                const Of<T> size = aie::load_v<kCount>(channels + column);
                const Of<T> x = aie::load_v<kCount>(channels + P::kWidth + column);
                FloatSums total = aie::zeros<accfloat, kCount>();
                for (unsigned n = 0; n < P::kStates; ++n) chess_prepare_for_pipelining {
                        const unsigned at = n * P::kWidth + column;
                        const Floats octaves =
                            aie::mul(size, aie::load_v<kCount>(rates + at)).template to_vector<float>();
                        const Floats decay =
                            math::power_of_two<T>(aie::min(aie::max(octaves, all(-125.0f)), all(127.0f)));
                        const FloatSums h =
                            aie::mac(aie::mul(x, all(shared[n])), decay, aie::load_v<kCount>(state + at));
                        aie::store_v(state + at, h.to_vector<float>());
                        total = aie::mac(total, h.to_vector<T>(), all(shared[P::kStatePitch + n]));
                    }
                aie::store_v(y + column, total.to_vector<T>());
            }
        channels += 2 * P::kWidth;
        shared += 2 * P::kStatePitch;
        y += P::kWidth;
    }
}

}  // namespace tw
