// Operator spellings of the lane-by-lane functions.
#pragma once

#include "aie.hpp"

namespace aie::operators {

#define TW_OPERATOR(symbol, function)                                 \
    template <class A, class B>                                       \
        requires(                                                     \
            requires(A a) { a.lanes; } || requires(B b) { b.lanes; }) \
    TW_INLINE auto operator symbol(const A& a, const B& b) {          \
        return aie::function(a, b);                                   \
    }
#define TW_UPDATING_OPERATOR(symbol, function)             \
    TW_OPERATOR(symbol, function)                          \
    template <class A, class B>                            \
        requires requires(A a) { a.lanes; }                \
    TW_INLINE A& operator symbol## = (A & a, const B& b) { \
        return a = aie::function(a, b);                    \
    }
TW_UPDATING_OPERATOR(+, add)
TW_UPDATING_OPERATOR(-, sub)
TW_OPERATOR(&, bit_and)
TW_OPERATOR(|, bit_or)
TW_OPERATOR(^, bit_xor)
TW_OPERATOR(<<, upshift)
TW_OPERATOR(>>, downshift)
TW_OPERATOR(<, lt)
TW_OPERATOR(<=, le)
TW_OPERATOR(>, gt)
TW_OPERATOR(>=, ge)
TW_OPERATOR(==, eq)
TW_OPERATOR(!=, neq)
#undef TW_UPDATING_OPERATOR
#undef TW_OPERATOR

template <class T, unsigned N>
TW_INLINE vector<T, N> operator-(const vector<T, N>& v) {
    return neg(v);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> operator~(const vector<T, N>& v) {
    return bit_not(v);
}

}  // namespace aie::operators
