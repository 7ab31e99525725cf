// aie::vector, and what it shares with aie::accum.
#pragma once

#include "permute.hpp"
#include "rounding.hpp"
#include "trace.hpp"

namespace aie {

template <class T, unsigned Elems>
class vector;

namespace host {

// A vector or an accumulator, as against a scalar.
template <class A>
concept Sized = requires { A::size(); };

// What a kernel finds in lanes that it never set. It is the same in both modes, and unlikely to pass for
// data.
inline constexpr uint8 undefined_byte = 0x5a;

template <class T, unsigned N>
TW_LANES Lanes<T, N> undefined() {
    return as<T>(filled<uint8, Lanes<T, N>::bytes>(undefined_byte));
}

template <class T, unsigned N>
TW_LANES Lanes<T, N> splat(T value) {
    return filled<T, N>(value);
}

template <class T, unsigned N>
TW_LANES Lanes<T, N> read(const void* from) {
    return Lanes<T, N>::read(from);
}

template <class T, unsigned N>
TW_LANES void write(void* to, const Lanes<T, N>& lanes) {
    lanes.write(to);
}

template <class To, class From, unsigned N>
TW_LANES auto reinterpreted(const Lanes<From, N>& from) {
    return as<To>(from);
}

template <class To, class From, unsigned N>
TW_LANES Lanes<To, N> unpacked(const Lanes<From, N>& from) {
    return resized<To>(from);
}

template <class T, unsigned N>
TW_LANES T lane_of(const Lanes<T, N>& lanes, unsigned lane) {
    return lanes.get(lane);
}

template <class T, unsigned N>
TW_LANES void set_lane(Lanes<T, N>& lanes, unsigned lane, T value) {
    lanes.set(lane, value);
}

TW_INLINE void require_index(const char* function, unsigned index, unsigned count) {
    if (index >= count) twsim::fail("%s: index %u is not below %u", function, index, count);
}

// One piece of a vector or an accumulator. Whole registers cost nothing; half of one needs a shuffle.
template <class Piece, class Whole>
TW_INLINE Piece piece_of(const Whole& whole, unsigned index) {
    static_assert(Piece::size() <= Whole::size(), "extract takes a piece that is no larger than the whole");
    require_index("extract", index, Whole::size() / Piece::size());
    Piece piece(
        read<typename Piece::lane_type, Piece::size()>(whole.lanes.data() + index * Piece::bits() / 8));
    alias(piece.origin, whole.origin, 0, index * Piece::bits() / 256);
    if (index * Piece::bits() % 256) trace<Op::move, 1>(piece.origin, piece.origin);
#if TILEWRIGHT_CHECKED
    if (Piece::bits() == 256 && index % 2 && piece.origin.file == File::vector)
        twsim::trace_upper_half(piece.origin.part);
#endif
    return piece;
}

template <class Whole, class Piece>
TW_INLINE void put_piece(Whole& whole, unsigned index, const Piece& piece) {
    static_assert(Piece::size() <= Whole::size(), "insert takes a piece that is no larger than the whole");
    require_index("insert", index, Whole::size() / Piece::size());
    overwrite(whole.lanes, index, piece.lanes);
#if TILEWRIGHT_CHECKED
    const unsigned part = index * Piece::bits() / 256;
    Origin<decltype(piece.origin)::file, Piece::bits()> placed;
    alias(placed, piece.origin);
    twsim::Value* const parts = whole.origin.part;
    if (Piece::bits() < 256 && Whole::bits() >= 256 && (index % 2 || parts[part])) {
        alias(placed, whole.origin, 0, part);
        trace<Op::move, 1>(placed, placed, piece.origin);
    }
    alias(whole.origin, placed, part);
    if (Piece::bits() == 256 && index % 2) twsim::trace_join(parts + part - 1, 2, placed.file);
#endif
}

template <class V, class T>
TW_INLINE V broadcast_to(T value) {
    V result(splat<T, V::size()>(value));
#if TILEWRIGHT_CHECKED
    const uint64 pattern = __builtin_bit_cast(Int<8 * sizeof(T), false>, value);
    twsim::trace_broadcast(result.origin.part, result.origin.count, result.origin.file, pattern * bits_of<T>,
                           __builtin_constant_p(pattern));
#endif
    return result;
}

// Widths that one pack or unpack instruction joins share its sign flag. Others pass through an accumulator.
template <class Narrow, class Wide>
inline constexpr bool keeps_sign =
    bits_of<Wide> > 16 || bits_of<Wide> != 2 * bits_of<Narrow> || has_sign<Narrow> == has_sign<Wide>;

template <class T, unsigned Elems>
class ElementReference {
  public:
    using value_type = T;

    TW_INLINE ElementReference(vector<T, Elems>& parent, unsigned lane) : parent_(parent), lane_(lane) {}
    ElementReference(const ElementReference&) = default;
    TW_INLINE T get() const { return parent_.get(lane_); }
    TW_INLINE operator T() const { return get(); }
    TW_INLINE operator float() const
        requires NarrowFloat<T>
    {
        return get();
    }
    TW_INLINE ElementReference& operator=(T value) {
        parent_.set(value, lane_);
        return *this;
    }
    TW_INLINE ElementReference& operator=(const ElementReference& other) { return *this = other.get(); }

  private:
    vector<T, Elems>& parent_;
    unsigned lane_;
};

// A scalar operand of a lane-by-lane function. AMD's API converts none, not even the literal 0.
template <class T>
struct Exactly {
    T value;

    template <std::convertible_to<T> Given>
    TW_INLINE Exactly(const Given& given) : value(T(given)) {
        static_assert(std::is_same_v<Given, T>, "A scalar must have the type of the vector's lanes; cast it");
    }

    template <unsigned Elems>
    TW_INLINE Exactly(const ElementReference<T, Elems>& element) : value(element.get()) {}
};

template <class T>
using Scalar = std::type_identity_t<Exactly<T>>;

}  // namespace host

template <class T>
inline constexpr unsigned native_vector_length_v = 512 / host::bits_of<T>;

inline constexpr unsigned vector_decl_align = host::port_bits / 8;

template <class T, unsigned Elems>
inline constexpr unsigned vector_ldst_align_v = host::least(Elems * host::bits_of<T>, host::port_bits) / 8;

template <class T, unsigned Elems = native_vector_length_v<T>>
class vector : public host::Registers<T, Elems, host::File::vector> {
    using Held = host::Registers<T, Elems, host::File::vector>;

    static_assert(host::Element<T>, "The device has no vectors of this element type");
    static_assert(host::is_v2 || !host::one_of<T, float16, float8, bfloat8>,
                  "float16, float8 and bfloat8 vectors need AIE-MLv2");
    static_assert(host::is_power_of_two(Elems) && Elems * host::bits_of<T> >= 128 &&
                      Elems * host::bits_of<T> <= 8192,
                  "The device has no vectors of this size: they hold 128 bits times a power of two");

  public:
    using value_type = T;
    using lane_type = T;
    using native_type = vector;

    static constexpr unsigned size() { return Elems; }
    static constexpr unsigned type_bits() { return host::bits_of<T>; }
    static constexpr unsigned bits() { return Elems * type_bits(); }
    static constexpr unsigned bytes() { return bits() / 8; }
    static constexpr bool is_signed() { return host::has_sign<T>; }
    static constexpr bool is_real() { return host::Real<T>; }
    static constexpr bool is_complex() { return !is_real(); }
    static constexpr bool is_floating_point() { return host::Floating<T> || host::one_of<T, cfloat>; }
    static constexpr bool is_integral() { return !is_floating_point(); }

    using Held::lanes;
    using Held::origin;

    TW_INLINE vector() : Held(host::undefined<T, Elems>()) {}
    TW_INLINE explicit vector(const host::Lanes<T, Elems>& given) : Held(given) {}

    template <class... Values>
        requires(sizeof...(Values) + 1 == Elems)
    TW_INLINE explicit vector(T first, Values... rest) : vector() {
        unsigned lane = 0;
        set(first, lane++);
        (set(T(rest), lane++), ...);
    }

    TW_INLINE vector to_native() const {
        static_assert(bits() <= host::register_pair_bits, "No native vector has more than 1024 bits");
        return *this;
    }

    template <class To>
    TW_INLINE auto cast_to() const {
        vector<To, bits() / host::bits_of<To>> result(host::reinterpreted<To>(lanes));
        host::alias(result.origin, origin);
        return result;
    }

    TW_INLINE T get(unsigned lane) const {
        host::require_index("get", lane, Elems);
        host::Origin<host::File::vector, 256> part;
        host::alias(part, origin, 0, lane * type_bits() / 256);
        host::trace<host::Op::extract, 1>(host::Nothing{}, part);
        return host::lane_of(lanes, lane);
    }

    TW_INLINE void set(T value, unsigned lane) {
        host::require_index("set", lane, Elems);
        host::Origin<host::File::vector, 256> part;
        host::alias(part, origin, 0, lane * type_bits() / 256);
        host::trace<host::Op::insert, 1>(part, part);
        host::alias(origin, part, lane * type_bits() / 256);
        host::set_lane(lanes, lane, value);
    }

    TW_INLINE T operator[](unsigned lane) const { return get(lane); }
    TW_INLINE host::ElementReference<T, Elems> operator[](unsigned lane) { return {*this, lane}; }

    // Moves every lane up by one, and puts `value` in the first.
    TW_INLINE vector& push(T value) {
        for (unsigned lane = Elems - 1; lane > 0; --lane) {
            host::set_lane(lanes, lane, host::lane_of(lanes, lane - 1));
        }
        host::set_lane(lanes, 0, value);
        host::trace<host::Op::insert, host::steps(bits())>(origin, origin);
        return *this;
    }

    template <unsigned Out>
    TW_INLINE vector<T, Out> extract(unsigned index) const {
        return host::piece_of<vector<T, Out>>(*this, index);
    }

    template <unsigned In>
    TW_INLINE vector& insert(unsigned index, const vector<T, In>& piece) {
        host::put_piece(*this, index, piece);
        return *this;
    }

    template <unsigned Out>
    TW_INLINE vector<T, Out> grow(unsigned index = 0) const {
        return vector<T, Out>().insert(index, *this);
    }

    template <unsigned Out>
    TW_INLINE vector<T, Out> grow_replicate() const {
        vector<T, Out> result;
        TW_UNROLL for (unsigned i = 0; i < Out / Elems; ++i) result.insert(i, *this);
        return result;
    }

    template <unsigned Out>
    TW_INLINE vector<T, Out> grow_extract(unsigned index) const {
        if constexpr (Out > Elems) {
            return grow<Out>();
        } else {
            return extract<Out>(index);
        }
    }

    template <class To = host::Wider<T>>
    TW_INLINE vector<To, Elems> unpack() const {
        static_assert(is_integral() && is_real() && host::Integer<To> && host::bits_of<To> > type_bits(),
                      "unpack widens integers");
        static_assert(host::keeps_sign<T, To>, "unpack cannot change signedness; use cast_to");
        vector<To, Elems> result(host::unpacked<To>(lanes));
        constexpr unsigned count = host::steps(result.bits(), 2 * host::port_bits);
        if constexpr (host::bits_of<To> <= 16) {
            host::trace<host::Op::unpack, count>(result.origin, origin);
        } else {
            host::trace<host::Op::move, count, 2>(result.origin, origin);
        }
        return result;
    }

    template <class To = host::Narrower<T>>
    TW_INLINE vector<To, Elems> pack() const {
        static_assert(host::Integer<T> && !host::Floating<To> && host::bits_of<To> < type_bits(),
                      "pack narrows integers");
        static_assert(host::keeps_sign<To, T>, "pack cannot change signedness; use cast_to");
        vector<To, Elems> result(host::packed<To>(lanes));
        if constexpr (type_bits() <= 16) {
            host::trace<host::Op::pack, host::steps(bits(), 2 * host::port_bits)>(result.origin, origin);
        } else {
            host::Origin<host::File::accumulator, bits()> through;
            host::trace<host::Op::copy, host::steps(bits())>(through, origin);
            host::trace<host::Op::srs, host::steps(result.bits(), host::port_bits)>(result.origin, through);
        }
        return result;
    }

    template <aie_dm_resource = aie_dm_resource::none>
    TW_INLINE void load(const T* from) {
#if TILEWRIGHT_CHECKED
        twsim::trace_load(origin.part, from, bytes(), vector_ldst_align_v<T, Elems>);
#endif
        lanes = host::read<T, Elems>(from);
    }

    template <aie_dm_resource = aie_dm_resource::none>
    TW_INLINE void store(T* to) const {
#if TILEWRIGHT_CHECKED
        twsim::trace_store(origin.part, to, bytes(), vector_ldst_align_v<T, Elems>);
#endif
        host::write(to, lanes);
    }

    template <aie_dm_resource = aie_dm_resource::none>
    TW_INLINE void load_unaligned(const T* from, [[maybe_unused]] unsigned aligned_elems) {
        static_assert(bits() <= host::register_pair_bits, "An unaligned load takes at most 1024 bits");
#if TILEWRIGHT_CHECKED
        twsim::trace_unaligned_load(origin.part, from, bytes(), vector_ldst_align_v<T, Elems>,
                                    host::ceil_div(aligned_elems * type_bits(), 8));
#endif
        lanes = host::read<T, Elems>(from);
    }

    template <aie_dm_resource = aie_dm_resource::none>
    TW_INLINE void store_unaligned(T* to, [[maybe_unused]] unsigned aligned_elems) const {
#if TILEWRIGHT_CHECKED
        twsim::trace_unaligned_store(origin.part, to, bytes(), vector_ldst_align_v<T, Elems>,
                                     host::ceil_div(aligned_elems * type_bits(), 8));
#endif
        host::write(to, lanes);
    }
};

template <host::Element T, unsigned Elems = native_vector_length_v<T>>
TW_INLINE vector<T, Elems> broadcast(T value) {
    return host::broadcast_to<vector<T, Elems>>(value);
}

template <host::Element T, unsigned Elems = native_vector_length_v<T>>
TW_INLINE vector<T, Elems> zeros() {
    return broadcast<T, Elems>(T{});
}

template <class T, unsigned N, class... Rest>
TW_INLINE auto concat(const vector<T, N>& first, const Rest&... rest) {
    static_assert(sizeof...(Rest) > 0, "concat takes two vectors or more");
    vector<T, N * (1 + sizeof...(Rest))> result;
    unsigned index = 0;
    result.insert(index++, first);
    (result.template insert<N>(index++, rest), ...);
    return result;
}

// The two halves that `interleave_zip` and its like return.
template <class T, unsigned N>
TW_INLINE vector<T, 2 * N> concat(const std::pair<vector<T, N>, vector<T, N>>& halves) {
    return concat(halves.first, halves.second);
}

template <class To, class T, unsigned N>
TW_INLINE auto vector_cast(const vector<T, N>& v) {
    return v.template cast_to<To>();
}

template <class To = void, class T, unsigned N>
TW_INLINE auto unpack(const vector<T, N>& v) {
    return v.template unpack<std::conditional_t<std::is_void_v<To>, host::Wider<T>, To>>();
}

template <class To = void, class T, unsigned N>
TW_INLINE auto pack(const vector<T, N>& v) {
    return v.template pack<std::conditional_t<std::is_void_v<To>, host::Narrower<T>, To>>();
}

}  // namespace aie
