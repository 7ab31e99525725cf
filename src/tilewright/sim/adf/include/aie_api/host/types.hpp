// Element types, accumulator tags and the compiler directives of AI Engine source code.
#pragma once

#include <concepts>
#include <limits>
#include <type_traits>
#include <utility>

#include "chess.hpp"
#include "core.hpp"

#if __AIE_ARCH__ != 20 && __AIE_ARCH__ != 22
#error "The simulator implements AIE-ML (__AIE_ARCH__ 20) and AIE-MLv2 (__AIE_ARCH__ 22)"
#endif

using int8 = int8_t;
using int16 = int16_t;
using int32 = int32_t;
using int64 = int64_t;
using uint8 = uint8_t;
using uint16 = uint16_t;
using uint32 = uint32_t;
using uint64 = uint64_t;

namespace aie::host {

inline constexpr bool is_v2 = __AIE_ARCH__ == 22;

template <class...>
inline constexpr bool never = false;

template <class T, class... Choices>
inline constexpr bool one_of = (std::is_same_v<T, Choices> || ...);

template <class T>
TW_INLINE constexpr T least(T a, T b) {
    return a < b ? a : b;
}
template <class T>
TW_INLINE constexpr T most(T a, T b) {
    return a < b ? b : a;
}
TW_INLINE constexpr unsigned ceil_div(unsigned a, unsigned b) { return (a + b - 1) / b; }
TW_INLINE constexpr bool is_power_of_two(unsigned n) { return n && !(n & (n - 1)); }

// A binary floating-point format narrower than float. One without infinities has a single NaN code.
template <class Bits, int ExponentBits, int FractionBits, bool HasInfinity>
struct SmallFloat {
    static constexpr int fraction_bits = FractionBits;
    static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
    static constexpr unsigned sign = 1u << (ExponentBits + FractionBits);
    static constexpr unsigned nan = sign - 1;
    static constexpr unsigned overflow = HasInfinity ? sign - (1u << FractionBits) : nan;

    Bits bits;

    SmallFloat() = default;
    TW_INLINE constexpr SmallFloat(float value) : bits(encode(value)) {}

    // A lane of a vector converts both to this type and to float; this settles which is meant.
    template <class Lane>
        requires std::is_same_v<decltype(std::declval<Lane>().get()), SmallFloat>
    TW_INLINE explicit SmallFloat(const Lane& lane) : bits(lane.get().bits) {}

    static TW_INLINE constexpr SmallFloat from_bits(unsigned code) {
        SmallFloat value{};
        value.bits = Bits(code);
        return value;
    }

    TW_INLINE constexpr operator float() const {
        if constexpr (ExponentBits == 8) return __builtin_bit_cast(float, uint32(bits) << 16);
        const unsigned magnitude = bits & nan;
        float value;
        if (magnitude >= overflow) {
            value = HasInfinity && magnitude == overflow ? __builtin_inff() : __builtin_nanf("");
        } else if (magnitude >> FractionBits) {
            value = __builtin_bit_cast(float, (magnitude << (23 - FractionBits)) + ((127 - bias) << 23));
        } else {
            value = float(magnitude) * __builtin_bit_cast(float, (128 - bias - FractionBits) << 23);
        }
        return bits & sign ? -value : value;
    }

    constexpr SmallFloat& operator+=(float other) { return *this = float(*this) + other; }
    constexpr SmallFloat& operator-=(float other) { return *this = float(*this) - other; }
    constexpr SmallFloat& operator*=(float other) { return *this = float(*this) * other; }
    constexpr SmallFloat& operator/=(float other) { return *this = float(*this) / other; }

    // Arithmetic keeps the type, so its result can meet a vector. The templates leave mixed operands to
    // float.
    constexpr SmallFloat operator-() const { return from_bits(bits ^ sign); }
    constexpr SmallFloat operator+(std::same_as<SmallFloat> auto b) const { return SmallFloat(*this) += b; }
    constexpr SmallFloat operator-(std::same_as<SmallFloat> auto b) const { return SmallFloat(*this) -= b; }
    constexpr SmallFloat operator*(std::same_as<SmallFloat> auto b) const { return SmallFloat(*this) *= b; }
    constexpr SmallFloat operator/(std::same_as<SmallFloat> auto b) const { return SmallFloat(*this) /= b; }

    // A float's magnitude as a code of this format, scaled by 2^32 so that it can still be rounded.
    static constexpr uint64 unrounded(uint32 magnitude) {
        const int exponent = most(int(magnitude >> 23), 1) - 127 + bias;
        const uint64 significand = (magnitude & 0x7fffff) | (magnitude >> 23 ? 0x800000 : 0);
        const uint64 scaled = significand << (9 + FractionBits);
        if (exponent > 0) return (uint64(exponent - 1) << (32 + FractionBits)) + scaled;
        const int shift = least(1 - exponent, 63);
        return scaled >> shift | (scaled << (64 - shift) != 0);
    }

  private:
    static constexpr Bits encode(float value) {
        const uint32 word = __builtin_bit_cast(uint32, value);
        const unsigned negative = word >> 31 ? sign : 0;
        if (value != value) return Bits(negative | nan);
        const uint64 exact = unrounded(word & 0x7fffffff);
        return Bits(negative | least<uint64>((exact + 0x7fffffff + (exact >> 32 & 1)) >> 32, overflow));
    }
};

// A pointer to these steps a byte at a time, which is two elements.
template <bool Signed>
struct Nibble {
    uint8 bits;

    Nibble() = default;
    TW_INLINE constexpr Nibble(int value) : bits(uint8(value & 15)) {}
    TW_INLINE constexpr operator int() const { return Signed ? int8(bits << 4) >> 4 : bits & 15; }
};

template <class T>
struct Complex {
    T real;
    T imag;
    bool operator==(const Complex&) const = default;
};

}  // namespace aie::host

using int4 = aie::host::Nibble<true>;
using uint4 = aie::host::Nibble<false>;
using bfloat16 = aie::host::SmallFloat<uint16, 8, 7, true>;
using float16 = aie::host::SmallFloat<uint16, 5, 10, true>;
using float8 = aie::host::SmallFloat<uint8, 4, 3, false>;
using bfloat8 = aie::host::SmallFloat<uint8, 5, 2, true>;
using cint16 = aie::host::Complex<int16>;
using cint32 = aie::host::Complex<int32>;
using cint16_t = cint16;
using cint32_t = cint32;
using cfloat = aie::host::Complex<float>;

// Hints to the vendor's compiler, of which of a tile's stream ports an access takes.
enum class aie_stream_resource_in { none, a, b };
enum class aie_stream_resource_out { none, a, b };

// Without this the limits would compile, and all be zero.
template <class Bits, int ExponentBits, int FractionBits, bool HasInfinity>
struct std::numeric_limits<aie::host::SmallFloat<Bits, ExponentBits, FractionBits, HasInfinity>> {
    using T = aie::host::SmallFloat<Bits, ExponentBits, FractionBits, HasInfinity>;

    static constexpr bool is_specialized = true, is_signed = true, is_integer = false,
                          has_infinity = HasInfinity;
    static constexpr int digits = FractionBits + 1;
    static constexpr T min() { return T::from_bits(1u << FractionBits); }
    static constexpr T max() { return T::from_bits(T::overflow - 1); }
    static constexpr T lowest() { return T::from_bits(T::sign | (T::overflow - 1)); }
    static constexpr T epsilon() { return 1.0f / (1 << FractionBits); }
    static constexpr T infinity() { return T::from_bits(T::overflow); }
    static constexpr T quiet_NaN() { return T::from_bits(T::nan); }
};

// An accumulator's tag is a least width. The device has 32-bit and 64-bit lanes.
// clang-format off
struct acc16 { using lane = int32; };
struct acc24 { using lane = int32; };
struct acc32 { using lane = int32; };
struct acc40 { using lane = int64; };
struct acc48 { using lane = int64; };
struct acc56 { using lane = int64; };
struct acc64 { using lane = int64; };
struct accfloat { using lane = float; };
struct accauto {};
struct cacc48;
struct cacc64;
struct caccfloat;
// clang-format on

namespace aie {

enum class rounding_mode : unsigned {
    floor = 0,
    ceil = 1,
    symmetric_floor = 2,
    symmetric_ceil = 3,
    negative_inf = 8,
    positive_inf = 9,
    symmetric_zero = 10,
    symmetric_inf = 11,
    conv_even = 12,
    conv_odd = 13,
};

enum class saturation_mode : unsigned { none = 0, saturate = 1, truncate = 1, symmetric = 3 };

TW_LANES void set_rounding(rounding_mode mode) {
    twsim::modes.rounding = unsigned(mode);
#if TILEWRIGHT_CHECKED
    twsim::trace_mode(twsim::Control::rounding, unsigned(mode));
#endif
}

TW_LANES void set_saturation(saturation_mode mode) {
    twsim::modes.saturation = unsigned(mode);
#if TILEWRIGHT_CHECKED
    twsim::trace_mode(twsim::Control::saturation, unsigned(mode));
#endif
}

TW_LANES rounding_mode get_rounding() { return rounding_mode(twsim::modes.rounding); }
TW_LANES saturation_mode get_saturation() { return saturation_mode(twsim::modes.saturation); }

TW_INLINE rounding_mode swap_rounding(rounding_mode mode) {
    const rounding_mode previous = get_rounding();
    set_rounding(mode);
    return previous;
}

TW_INLINE saturation_mode swap_saturation(saturation_mode mode) {
    const saturation_mode previous = get_saturation();
    set_saturation(mode);
    return previous;
}

struct tile {
    static tile current() { return {}; }

    // Values are computed before anything is timed, so this counts only its own readings.
    TW_UNTRACED uint64 cycles() const {
        static uint64 readings = 0;
        return __atomic_add_fetch(&readings, 1, __ATOMIC_RELAXED);
    }

    // The older spelling of the mode functions.
    void set_rounding(rounding_mode mode) const { aie::set_rounding(mode); }
    void set_saturation(saturation_mode mode) const { aie::set_saturation(mode); }
    rounding_mode get_rounding() const { return aie::get_rounding(); }
    saturation_mode get_saturation() const { return aie::get_saturation(); }

  private:
    tile() {}
};

namespace host {

template <class T>
concept Integer = one_of<T, int8, uint8, int16, uint16, int32, uint32>;
template <class T>
concept FourBit = one_of<T, int4, uint4>;
template <class T>
concept NarrowFloat = one_of<T, bfloat16, float16, float8, bfloat8>;
template <class T>
concept Floating = NarrowFloat<T> || one_of<T, float>;
template <class T>
concept Real = Integer<T> || FourBit<T> || Floating<T>;
template <class T>
concept Element = Real<T> || one_of<T, cint16, cint32, cfloat>;
template <class Tag>
concept AccumulatorTag = requires { typename Tag::lane; };

template <class T>
inline constexpr unsigned bits_of = FourBit<T> ? 4 : 8 * sizeof(T);

// Two vector registers. Wider vectors have only the operations that work on one register at a time.
inline constexpr unsigned register_pair_bits = 1024;

template <class T>
inline constexpr bool has_sign = !one_of<T, uint4, uint8, uint16, uint32, uint64>;

template <class T>
inline constexpr int64 highest = int64((uint64(1) << (bits_of<T> - has_sign<T>)) - 1);
template <class T>
inline constexpr int64 lowest = has_sign<T> ? -highest<T> - 1 : 0;

// clang-format off
template <unsigned Bits, bool Signed> struct integer_of;
template <> struct integer_of<4, true> { using type = int4; };
template <> struct integer_of<4, false> { using type = uint4; };
template <> struct integer_of<8, true> { using type = int8; };
template <> struct integer_of<8, false> { using type = uint8; };
template <> struct integer_of<16, true> { using type = int16; };
template <> struct integer_of<16, false> { using type = uint16; };
template <> struct integer_of<32, true> { using type = int32; };
template <> struct integer_of<32, false> { using type = uint32; };
template <> struct integer_of<64, true> { using type = int64; };
template <> struct integer_of<64, false> { using type = uint64; };
// clang-format on

template <unsigned Bits, bool Signed = true>
using Int = typename integer_of<Bits, Signed>::type;
template <class T>
using Wider = Int<least(64u, 2 * bits_of<T>), has_sign<T>>;
template <class T>
using Narrower = Int<most(4u, bits_of<T> / 2), has_sign<T>>;

// The accumulator that a product of these types gets when the caller names none.
template <class A, class B = A>
using DefaultTag = std::conditional_t<Floating<A> || Floating<B>, accfloat,
                                      std::conditional_t<(bits_of<A> > 16 || bits_of<B> > 16), acc64, acc32>>;

template <class Tag, class A, class B>
using TagFor = std::conditional_t<std::is_same_v<Tag, accauto>, DefaultTag<A, B>, Tag>;

}  // namespace host
}  // namespace aie

inline uint64 get_cycles() { return aie::tile::current().cycles(); }

// Marks for the device's event trace.
inline void event0() {}
inline void event1() {}
