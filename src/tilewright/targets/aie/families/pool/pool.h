// The greatest or the least value in each window, over planes of P::kChannels channels.
#pragma once

#include "planes.h"

namespace tw {

template <class P, class T, class Where, class Frame>
inline void pool(const T* x, Where place, unsigned firing, Frame frame, T* __restrict y) {
    using Run = planes::Run<P>;
    using Results = planes::Results<P, P::kChannels, T>;
    constexpr unsigned kTaps = P::kRowTaps * P::kColumnTaps;
    const uint8* windows = planes::first_window<P>(x, place, firing, frame);
    Results::prepare(y, P::kPlanes);

    for (unsigned plane = 0; plane < P::kPlanes; ++plane, windows += P::kFrameRows * P::kPitch)
        TW_PIPELINED(P::kPlanes) {
            // `others(meet)` calls meet(down, across) for the window's taps, and may leave out the first.
            const auto slide = [&](unsigned index, auto others) TW_ALWAYS {
                const Run run(index);
                auto best = run.template load<T>(windows, 0, 0);
                others([&](unsigned down, unsigned across) TW_ALWAYS {
                    const auto met = run.template load<T>(windows, down, across);
                    best = P::kGreatest ? aie::max(best, met) : aie::min(best, met);
                });
                Results(y, plane).store(run.result, best);
            };
            // Only an innermost loop is pipelined: that over the results, if the window is small enough to
            // unroll.
            if constexpr (P::kUnrolled) {
                for (unsigned index = 0; index < Run::kCount; ++index) TW_PIPELINED(Run::kCount) {
                        slide(index, [](auto meet) TW_ALWAYS {
                            unrolled<kTaps - 1>([&](unsigned n) TW_ALWAYS {
                                meet((n + 1) / P::kColumnTaps, (n + 1) % P::kColumnTaps);
                            });
                        });
                    }
            } else {
                for (unsigned index = 0; index < Run::kCount; ++index) TW_PIPELINED(Run::kCount) {
                        slide(index, [](auto meet) TW_ALWAYS {
                            planes::each_tap<P, 1>([&](unsigned, unsigned down, unsigned across)
                                                       TW_ALWAYS { meet(down, across); });
                        });
                    }
            }
        }
}

}  // namespace tw
