// One tile's share of a convolution: y = finish(x * w + what the tile to the west has summed).
//
// x has planes of kK channels and y planes of kN, so that a run of kM pixels is a block for aie::mmul. Planes
// of y are made in groups of kBlockColumns. For each group, w holds kDepth planes of x by taps by that many
// blocks.
#pragma once

#include "epilogue.h"
#include "planes.h"

namespace tw {

template <class P, class Where, class Bias, class From, class Finish>
TW_ALWAYS inline void conv_sums(const uint8* x, const typename P::Weight* __restrict weights, Where place,
                                Bias bias, From from, Finish finish) {
    using Product = MatrixProduct<P, typename P::Input, typename P::Weight>;
    using Run = planes::Run<P>;
    constexpr unsigned kRows = P::kBlockRows, kColumns = P::kBlockColumns;
    constexpr unsigned kPlaneBytes = P::kFrameRows * P::kPitch;
    constexpr unsigned kGroupWeights = P::kDepth * P::kRowTaps * P::kColumnTaps * kColumns * Product::size_B;

    for (unsigned group = 0; group < P::kResultPlanes / kColumns; ++group, weights += kGroupWeights) {
        const uint8* first_plane = x;
        if constexpr (P::kDepth < P::kPlanes) first_plane += place[planes::kPlaceWords + group] * kPlaneBytes;

        for (unsigned index = 0; index < Run::kCount; index += kRows)
            TW_PIPELINED((Run::kCount + kRows - 1) / kRows) {
                Run runs[kRows];
                Product sums[kRows * kColumns];
                unrolled<kRows>([&](unsigned r) TW_ALWAYS {
                    runs[r] = Run(planes::within(index + r, 0, Run::kCount - 1));
                });
                if constexpr (given<Bias>) {
                    unrolled<kRows * kColumns>([&](unsigned n) TW_ALWAYS {
                        sums[n] = Product(
                            biased<typename P::Sum, Product::size_C>(bias, group * kColumns + n / kRows));
                    });
                }
                const typename P::Weight* w = weights;
                planes::each_tap<P, P::kDepth>([&](unsigned plane, unsigned down, unsigned across) TW_ALWAYS {
                    aie::vector<typename P::Input, Product::size_A> a[kRows];
                    unrolled<kRows>([&](unsigned r) TW_ALWAYS {
                        a[r] = runs[r].template load<typename P::Input>(first_plane + plane * kPlaneBytes,
                                                                        down, across);
                    });
                    unrolled<kColumns>([&](unsigned c) TW_ALWAYS {
                        const auto b = aie::load_v<Product::size_B, kWeightBank>(w);
                        w += Product::size_B;
                        unrolled<kRows>([&](unsigned r) TW_ALWAYS { sums[c * kRows + r].mac(a[r], b); });
                    });
                });
                // A cascade read that the compiler moved up would make the tiles of a chain take turns.
                if constexpr (given<From>) chess_separator_scheduler();
                unrolled<kRows * kColumns>([&](unsigned n) TW_ALWAYS {
                    aie::accum<typename P::Sum, Product::size_C> total = sums[n].to_accum();
                    if constexpr (given<From>) total = aie::add(total, readincr_v<Product::size_C>(from));
                    finish(total, runs[n % kRows], group * kColumns + n / kRows);
                });
            }
    }
}

// A tile that passes its sums east.
template <class P, class Where, class Frame, class Bias, class From>
inline void conv_part(const typename P::Input* x, const typename P::Weight* w, Where place, unsigned firing,
                      Frame frame, Bias bias, From from, output_cascade<typename P::Sum>* to) {
    conv_sums<P>(planes::first_window<P>(x, place, firing, frame), w, place, bias, from,
                 [&](const auto& sums, const auto&, unsigned) TW_ALWAYS { writeincr(to, sums); });
}

// The last tile of a cascade, or the only one.
template <class P, class Where, class Frame, class Bias, class From>
inline void conv(const typename P::Input* x, const typename P::Weight* w, Where place, unsigned firing,
                 Frame frame, Bias bias, From from, const int32* scaling, typename P::Result* __restrict y) {
    constexpr unsigned kLanes = P::kM * P::kN, kPiece = kLanes < 32 ? kLanes : 32;
    const uint8* windows = planes::first_window<P>(x, place, firing, frame);
    const Epilogue<P, kLanes> epilogue(scaling);
    using Results = planes::Results<P, P::kN, typename P::Result>;
    Results::prepare(y, P::kResultPlanes);
    conv_sums<P>(
        windows, w, place, bias, from, [&](const auto& sums, const auto& run, unsigned plane) TW_ALWAYS {
            unrolled<kLanes / kPiece>([&](unsigned piece) TW_ALWAYS {
                Results(y, plane).store(run.result + piece * kPiece / P::kN,
                                        epilogue.finished(sums.template extract<kPiece>(piece), plane));
            });
        });
}

}  // namespace tw
