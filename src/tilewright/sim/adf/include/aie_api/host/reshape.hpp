// Operations that move lanes without changing them, and the reductions built from them.
#pragma once

#include <utility>

#include "elementwise.hpp"

namespace aie {
namespace host {

template <class T, unsigned N, class Low, class High>
TW_INLINE vector<T, N> shuffle(const Low& low, const High& high, unsigned first) {
    // AMD's API compiles the wider ones, and leaves their lanes undefined.
    static_assert(N * bits_of<T> <= register_pair_bits, "A shuffle takes at most 1024 bits");
    vector<T, N> result(window(low.lanes, high.lanes, first));
    trace<Op::move, steps(result.bits()), 1, Share::whole>(result.origin, low.origin, high.origin);
    return result;
}

template <unsigned Odd, class T, unsigned N>
TW_INLINE vector<T, N / 2> filter(const vector<T, N>& v, unsigned chunk) {
    vector<T, N / 2> result(filtered<Odd>(v.lanes, chunk));
    trace<Op::move, steps(result.bits())>(result.origin, v.origin);
    return result;
}

}  // namespace host

// Lanes move toward lane 0. The plain forms leave the lanes that they vacate undefined.
template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_down_fill(const vector<T, N>& v, const vector<T, N>& fill, unsigned n) {
    return host::shuffle<T, N>(v, fill, n);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_down(const vector<T, N>& v, unsigned n) {
    return shuffle_down_fill(v, vector<T, N>(), n);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_down_rotate(const vector<T, N>& v, unsigned n) {
    return shuffle_down_fill(v, v, n);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_down_replicate(const vector<T, N>& v, unsigned n) {
    return shuffle_down_fill(v, broadcast<T, N>(v.get(N - 1)), n);
}

// Lanes move away from lane 0, and the top lanes of `fill` follow them.
template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_up_fill(const vector<T, N>& v, const vector<T, N>& fill, unsigned n) {
    return host::shuffle<T, N>(fill, v, N - n);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_up(const vector<T, N>& v, unsigned n) {
    return shuffle_up_fill(v, vector<T, N>(), n);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_up_rotate(const vector<T, N>& v, unsigned n) {
    return shuffle_up_fill(v, v, n);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> shuffle_up_replicate(const vector<T, N>& v, unsigned n) {
    return shuffle_up_fill(v, broadcast<T, N>(v.get(0)), n);
}

template <class T, unsigned N>
TW_INLINE vector<T, N / 2> filter_even(const vector<T, N>& v, unsigned chunk = 1) {
    return host::filter<0>(v, chunk);
}

template <class T, unsigned N>
TW_INLINE vector<T, N / 2> filter_odd(const vector<T, N>& v, unsigned chunk = 1) {
    return host::filter<1>(v, chunk);
}

template <class T, unsigned N>
TW_INLINE std::pair<vector<T, N>, vector<T, N>> interleave_zip(const vector<T, N>& a, const vector<T, N>& b,
                                                               unsigned chunk) {
    vector<T, 2 * N> both(host::zipped(a.lanes, b.lanes, chunk));
    host::trace<host::Op::move, host::steps(both.bits()), 1, host::Share::whole>(both.origin, a.origin,
                                                                                 b.origin);
    return {both.template extract<N>(0), both.template extract<N>(1)};
}

template <class T, unsigned N>
TW_INLINE std::pair<vector<T, N>, vector<T, N>> interleave_unzip(const vector<T, N>& a, const vector<T, N>& b,
                                                                 unsigned chunk) {
    const vector<T, 2 * N> both = concat(a, b);
    return {filter_even(both, chunk), filter_odd(both, chunk)};
}

// The vector holds a row-major matrix of `rows` x `columns`.
template <class T, unsigned N>
TW_INLINE vector<T, N> transpose(const vector<T, N>& v, unsigned rows, unsigned columns) {
    static_assert(N * host::bits_of<T> <= host::register_pair_bits, "transpose takes at most 1024 bits");
    vector<T, N> result(host::transposed(v.lanes, rows, columns));
    // One shuffle gives a register of the result. Of two registers, some narrow shapes need a second.
    constexpr unsigned registers = host::steps(result.bits());
    host::trace<host::Op::move, registers, 1, host::Share::whole>(result.origin, v.origin);
    if (registers > 1 && (host::bits_of<T> < 16 || (host::bits_of<T> == 16 && rows == 8 && !host::is_v2)))
        host::trace<host::Op::move, registers>(result.origin, result.origin);
    return result;
}

template <class T, unsigned N>
TW_INLINE vector<T, N> reverse(const vector<T, N>& v) {
    vector<T, N> result(host::reversed(v.lanes));
    if constexpr (host::bits_of<T> >= 32) {
        host::trace<host::Op::move, host::steps(result.bits()), 6, host::Share::whole>(result.origin,
                                                                                       v.origin);
    } else {
        // AMD's API multiplies narrow lanes by a matrix that reverses eight of them.
        constexpr unsigned groups = host::steps(result.bits(), 256);
        host::Origin<host::File::accumulator, 1024 * groups> sums;
        host::trace<host::Op::move, groups>(result.origin, v.origin);
        host::trace<host::Op::mac, groups>(sums, result.origin);
        host::trace<host::Op::srs, groups>(result.origin, sums);
    }
    return result;
}

namespace host {

// Folds the upper half of the lanes onto the lower until one is left, as the device does.
template <class Function, class T, unsigned N>
TW_INLINE T reduce(const vector<T, N>& v) {
    if constexpr (N * bits_of<T> > vector_unit_bits) {
        return reduce<Function>(
            combine<Function>(v.template extract<N / 2>(0), v.template extract<N / 2>(1)));
    } else {
        vector<T, N> folded = v;
        TW_UNROLL for (int step = 1; step <= __builtin_ctz(N); ++step) {
            folded = combine<Function>(folded, shuffle_down_rotate(folded, N >> step));
        }
        return folded.get(0);
    }
}

}  // namespace host

// The sum has the type of the lanes, so integers wrap.
template <class T, unsigned N>
TW_INLINE T reduce_add(const vector<T, N>& v) {
    if constexpr (host::NarrowFloat<T>) {
        const float sum = reduce_add(accum<accfloat, N>(v).template to_vector<float>());
        return host::lane_of(host::srs<T>(host::splat<float, 16>(sum), 0), 0);
    } else {
        return host::reduce<host::Add>(v);
    }
}

template <class T, unsigned N>
TW_INLINE T reduce_max(const vector<T, N>& v) {
    return host::reduce<host::Max>(v);
}

template <class T, unsigned N>
TW_INLINE T reduce_min(const vector<T, N>& v) {
    return host::reduce<host::Min>(v);
}

}  // namespace aie
