// Printing vectors and accumulators, and loops unrolled at compile time.
#pragma once

#include <stdio.h>

#include "aie.hpp"

namespace aie {

template <class V>
    requires requires(V value) { value.lanes; }
TW_UNTRACED void print(const V& value, bool newline = false, const char* prefix = nullptr) {
    if (prefix) printf("%s", prefix);
    for (unsigned lane = 0; lane < V::size(); ++lane) {
        if constexpr (V::is_complex()) {
            printf("%g%+gi ", double(value.lanes.get(lane).real), double(value.lanes.get(lane).imag));
        } else if constexpr (V::is_floating_point()) {
            printf("%f ", double(float(value.lanes.get(lane))));
        } else {
            printf("%lld ", static_cast<long long>(value.lanes.get(lane)));
        }
    }
    if (newline) printf("\n");
}

template <class T, T Start, T End, T Step = 1, class Body>
TW_INLINE void unroll_for(Body&& body) {
    if constexpr (Step > 0 ? Start < End : Start > End) {
        if constexpr (std::is_invocable_v<Body>) {
            body();
        } else {
            body(std::integral_constant<T, Start>());
        }
        unroll_for<T, Start + Step, End, Step>(body);
    }
}

template <unsigned Times, class Body>
TW_INLINE void unroll_times(Body&& body) {
    [&]<unsigned... Index>(std::integer_sequence<unsigned, Index...>) {
        if constexpr (std::is_invocable_v<Body>) {
            ((void(Index), body()), ...);
        } else {
            (body(std::integral_constant<unsigned, Index>()), ...);
        }
    }(std::make_integer_sequence<unsigned, Times>());
}

}  // namespace aie
