// A formula whose constants are scalars, and which so takes its operands in any order.
#pragma once

#include "formula.h"

namespace tw {

// A buffer may hold a whole row, of which the formula needs the planes from P::kSkipped elements on.
template <class P, class A, class B, class Copies, class Result>
inline void line_map(const A* __restrict a, B b, const int32* words, Copies copies, Result* __restrict y) {
    lanes::round_to_even_and_saturate();
    const typename P::Formula formula({words, copies});
    a += P::kSkipped[0];
    if constexpr (given<B>) b += P::kSkipped[1];
    for (unsigned lane = 0; lane < P::kElements; lane += lanes::kCount)
        chess_prepare_for_pipelining chess_loop_range(P::kElements / lanes::kCount, ) {
            aie::store_v(y + lane, formula({0, 0, 0, 0, lane}, a, b));
        }
}

}  // namespace tw
