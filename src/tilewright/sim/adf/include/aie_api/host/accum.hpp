// aie::accum, and additions in the accumulators.
#pragma once

#include "vector.hpp"

namespace aie {

template <class Tag, unsigned Elems>
class accum : public host::Registers<typename Tag::lane, Elems, host::File::accumulator> {
    using Held = host::Registers<typename Tag::lane, Elems, host::File::accumulator>;

    static_assert(host::AccumulatorTag<Tag>,
                  "The simulator implements the acc32, acc64, accfloat and cacc64 accumulators");

  public:
    using value_type = Tag;
    using lane_type = typename Tag::lane;

    static constexpr unsigned size() { return Elems; }
    static constexpr unsigned accum_bits() { return host::bits_of<lane_type>; }
    static constexpr unsigned value_bits() { return accum_bits(); }
    static constexpr unsigned bits() { return Elems * accum_bits(); }
    static constexpr bool is_real() { return true; }
    static constexpr bool is_complex() { return false; }
    static constexpr bool is_floating_point() { return host::Floating<lane_type>; }

    static_assert(host::is_power_of_two(Elems) && Elems >= (host::one_of<lane_type, int32> ? 8 : 4) &&
                      Elems <= 128,
                  "The device has no accumulators of this size");

    using Held::lanes;
    using Held::origin;

    TW_INLINE accum() : Held(host::undefined<lane_type, Elems>()) {}
    TW_INLINE explicit accum(const host::Lanes<lane_type, Elems>& given) : Held(given) {}

    template <class Other>
        requires std::is_same_v<typename Other::lane, lane_type>
    TW_INLINE accum(const accum<Other, Elems>& other) : Held(other) {}

    template <class T>
    TW_INLINE explicit accum(const vector<T, Elems>& v, int shift = 0)
        : Held(host::ups<lane_type>(v.lanes, shift)) {
        if constexpr (host::is_plain_copy<T, lane_type>) {
            host::trace<host::Op::copy, host::steps(bits())>(origin, v.origin);
        } else {
            constexpr unsigned count = host::most(host::steps(bits(), host::accumulator_bits),
                                                  host::steps(Elems * host::bits_of<T>));
            host::trace<host::Op::ups, count>(origin, v.origin);
        }
    }

    template <class T>
    TW_INLINE void from_vector(const vector<T, Elems>& v, int shift = 0) {
        *this = accum(v, shift);
    }

    template <host::Floating T>
    TW_INLINE accum& operator=(const vector<T, Elems>& v) {
        static_assert(host::is_v2 || host::never<T>,
                      "AIE-ML cannot assign a vector to an accum; use from_vector");
        return *this = accum(v);
    }

    template <class T = float>
    TW_INLINE vector<T, Elems> to_vector(int shift = 0) const {
        vector<T, Elems> result(host::srs<T>(lanes, shift));
        constexpr unsigned registers = host::steps(bits(), host::accumulator_bits);
        if constexpr (host::is_plain_copy<T, lane_type>) {
            host::trace<host::Op::copy, host::steps(bits())>(result.origin, origin);
        } else if constexpr (accum_bits() > 4 * host::bits_of<T>) {
            // SRS narrows by four at most; a pack does the rest.
            host::Origin<host::File::vector, bits() / 4> wide;
            host::trace<host::Op::srs, registers>(wide, origin);
            host::trace<host::Op::pack, host::steps(result.bits(), host::port_bits)>(result.origin, wide);
        } else {
            constexpr unsigned count = host::most(registers, host::steps(result.bits(), host::port_bits));
            host::trace<host::Floating<T> ? host::Op::convert : host::Op::srs, count>(result.origin, origin);
        }
        return result;
    }

    template <host::Floating T>
        requires(host::Floating<lane_type> && Elems <= 32)
    TW_INLINE operator vector<T, Elems>() const {
        return to_vector<T>();
    }

    TW_INLINE accum to_native() const {
        static_assert(bits() <= host::accumulator_bits, "No native accumulator is wider than one register");
        return *this;
    }

    template <class To>
    TW_INLINE auto cast_to() const {
        using Lane = typename To::lane;
        accum<To, bits() / host::bits_of<Lane>> result(host::reinterpreted<Lane>(lanes));
        host::alias(result.origin, origin);
        return result;
    }

    template <unsigned Out>
    TW_INLINE accum<Tag, Out> extract(unsigned index) const {
        return host::piece_of<accum<Tag, Out>>(*this, index);
    }

    template <unsigned In, class Other>
    TW_INLINE accum& insert(unsigned index, const accum<Other, In>& piece) {
        host::put_piece(*this, index, accum<Tag, In>(piece));
        return *this;
    }

    template <unsigned Out>
    TW_INLINE accum<Tag, Out> grow() const {
        return accum<Tag, Out>().insert(0, *this);
    }

    template <unsigned Out>
    TW_INLINE accum<Tag, Out> grow_replicate() const {
        accum<Tag, Out> result;
        TW_UNROLL for (unsigned i = 0; i < Out / Elems; ++i) result.insert(i, *this);
        return result;
    }
};

template <host::AccumulatorTag Tag, unsigned Elems>
TW_INLINE accum<Tag, Elems> zeros() {
    static_assert(!host::one_of<Tag, acc16, acc24>, "zeros needs a tag of 32 bits or more");
    return host::broadcast_to<accum<Tag, Elems>>(typename Tag::lane(0));
}

template <class T, class Tag, unsigned N>
TW_INLINE vector<T, N> to_vector(const accum<Tag, N>& acc, int shift = 0) {
    return acc.template to_vector<T>(shift);
}

template <class Tag, class T, unsigned N>
TW_INLINE accum<Tag, N> from_vector(const vector<T, N>& v, int shift = 0) {
    return accum<Tag, N>(v, shift);
}

template <class Tag, unsigned N, class... Rest>
TW_INLINE auto concat(const accum<Tag, N>& first, const Rest&... rest) {
    static_assert(sizeof...(Rest) > 0 && (std::is_same_v<typename Rest::value_type, Tag> && ...),
                  "concat takes two accumulators or more, with one tag");
    static_assert(accum<Tag, N>::bits() >= 256, "concat takes accumulators of 256 bits or more");
    accum<Tag, N * (1 + sizeof...(Rest))> result;
    unsigned index = 0;
    result.insert(index++, first);
    (result.template insert<N>(index++, rest), ...);
    return result;
}

template <host::Element To, class Tag, unsigned N>
TW_INLINE auto vector_cast(const accum<Tag, N>& acc) {
    static_assert(accum<Tag, N>::bits() >= 256, "vector_cast takes an accumulator of 256 bits or more");
    vector<To, accum<Tag, N>::bits() / host::bits_of<To>> result(host::reinterpreted<To>(acc.lanes));
    host::trace<host::Op::copy, host::steps(result.bits())>(result.origin, acc.origin);
    return result;
}

namespace host {

template <class Lane>
inline constexpr Op mac_of = Floating<Lane> ? Op::mac_float : Op::mac;

// Floats fill half of an AIE-ML accumulator register per instruction.
template <class Lane>
inline constexpr unsigned lanes_per_addition =
    (Floating<Lane> && !is_v2 ? 512 : accumulator_bits) / bits_of<Lane>;

template <class Function, class Lane, unsigned N>
TW_LANES Lanes<Lane, N> accumulated(const Lanes<Lane, N>& a, const Lanes<Lane, N>& b) {
    if constexpr (Floating<Lane>) {
        return flushed(each<Function>(flushed(a), flushed(b)));
    } else {
        return each<Function>(a, b);
    }
}

template <class Function, class Tag, unsigned N>
TW_INLINE accum<Tag, N> in_accumulators(const accum<Tag, N>& a, const accum<Tag, N>& b) {
    using Lane = typename Tag::lane;
    accum<Tag, N> result(accumulated<Function>(a.lanes, b.lanes));
    trace<mac_of<Lane>, ceil_div(N, lanes_per_addition<Lane>)>(result.origin, a.origin, b.origin);
    return result;
}

}  // namespace host

#define TW_ACCUMULATE(name, Function)                                                     \
    template <class Tag, class Other, unsigned N>                                         \
    TW_INLINE accum<Tag, N> name(const accum<Tag, N>& a, const accum<Other, N>& b) {      \
        static_assert(std::is_same_v<Tag, Other>, "Both accumulators need the same tag"); \
        return host::in_accumulators<host::Function, Tag, N>(a, b);                       \
    }                                                                                     \
    template <class Tag, class T, unsigned N>                                             \
    TW_INLINE accum<Tag, N> name(const accum<Tag, N>& a, const vector<T, N>& b) {         \
        static_assert(!host::FourBit<T> || sizeof(typename Tag::lane) == 4,               \
                      "4-bit lanes add only into acc32");                                 \
        return name(a, accum<Tag, N>(b));                                                 \
    }                                                                                     \
    template <class Tag, host::Element T, unsigned N>                                     \
    TW_INLINE accum<Tag, N> name(const accum<Tag, N>& a, T b) {                           \
        return name(a, broadcast<T, N>(b));                                               \
    }
TW_ACCUMULATE(add, Add)
TW_ACCUMULATE(sub, Subtract)
#undef TW_ACCUMULATE

template <class Tag, unsigned N>
TW_INLINE accum<Tag, N> neg(const accum<Tag, N>& a) {
    static_assert(host::one_of<Tag, acc32, acc64, accfloat>, "neg takes acc32, acc64 or accfloat");
    using Lane = typename Tag::lane;
    return host::in_accumulators<host::Subtract>(accum<Tag, N>(host::splat<Lane, N>(-Lane(0))), a);
}

// Operand modifiers, which the device folds into the instruction that follows.
template <class Operand>
TW_INLINE Operand op_none(const Operand& operand) {
    return operand;
}

template <class Tag, unsigned N>
TW_INLINE accum<Tag, N> op_add(const accum<Tag, N>& acc) {
    return acc;
}

template <class Tag, unsigned N>
TW_INLINE accum<Tag, N> op_zero(const accum<Tag, N>& acc, bool zero) {
    return zero ? zeros<Tag, N>() : acc;
}

}  // namespace aie
