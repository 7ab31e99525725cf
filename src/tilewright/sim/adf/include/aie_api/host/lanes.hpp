// The lanes of a vector or an accumulator, held in the host's SIMD registers.
//
// Everything is written with the compilers' generic vector types. Where those give poor code on x86, AVX2
// builtins stand beside them; <immintrin.h> alone would take longer to compile than the rest of the API.
#pragma once

#include "types.hpp"

#if defined(__AVX2__) && !defined(TILEWRIGHT_PORTABLE)
#define TW_AVX2 1
#else
#define TW_AVX2 0
#endif

#if defined(__aarch64__) && defined(__ARM_NEON) && !defined(TILEWRIGHT_PORTABLE)
#define TW_NEON 1
#else
#define TW_NEON 0
#endif

#define TW_UNROLL _Pragma("GCC unroll 64")

namespace aie::host {

inline constexpr unsigned chunk_bytes = TW_AVX2 ? 32 : 16;

template <class T, unsigned N>
struct simd_of {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
    typedef T unaligned __attribute__((vector_size(N * sizeof(T)), aligned(1), may_alias));
};
template <class T, unsigned N>
using Simd = typename simd_of<T, N>::type;

// The host's number type that carries a T.
template <class T>
using Carrier = std::conditional_t<std::is_arithmetic_v<T>, T, Int<8 * sizeof(T), false>>;

template <class T, unsigned N>
struct Lanes {
    static constexpr unsigned bytes = N * bits_of<T> / 8;
    static constexpr unsigned chunks = ceil_div(bytes, chunk_bytes);
    static constexpr unsigned width = bytes / chunks / sizeof(T);
    using Chunk = Simd<Carrier<T>, width>;
    using InMemory = simd_of<Carrier<T>, width>;

    Chunk chunk[chunks];

    TW_INLINE T get(unsigned lane) const {
        if constexpr (FourBit<T>) {
            return T(data()[lane / 2] >> (lane % 2 * 4));
        } else {
            T value;
            __builtin_memcpy(&value, data() + lane * sizeof(T), sizeof(T));
            return value;
        }
    }

    TW_INLINE void set(unsigned lane, T value) {
        if constexpr (FourBit<T>) {
            const unsigned shift = lane % 2 * 4;
            data()[lane / 2] = uint8((data()[lane / 2] & (0xf0 >> shift)) | (value.bits & 15) << shift);
        } else {
            __builtin_memcpy(data() + lane * sizeof(T), &value, sizeof(T));
        }
    }

    TW_INLINE uint8* data() { return reinterpret_cast<uint8*>(chunk); }
    TW_INLINE const uint8* data() const { return reinterpret_cast<const uint8*>(chunk); }

    // A chunk at a time: a plain copy may move narrower pieces, and then stall the loads that follow it.
    static TW_INLINE Lanes read(const void* from) {
        Lanes lanes;
        TW_UNROLL for (unsigned i = 0; i < chunks; ++i) {
            lanes.chunk[i] = static_cast<const typename InMemory::unaligned*>(from)[i];
        }
        return lanes;
    }

    TW_INLINE void write(void* to) const {
        TW_UNROLL for (unsigned i = 0; i < chunks; ++i) {
            static_cast<typename InMemory::unaligned*>(to)[i] = chunk[i];
        }
    }
};

template <class T, unsigned N>
TW_INLINE Lanes<T, N> filled(T value) {
    Carrier<T> bits = __builtin_bit_cast(Carrier<T>, value);
    if constexpr (FourBit<T>) bits = uint8((bits & 15) * 0x11);
    Lanes<T, N> lanes;
    // Subtracting zero, unlike adding it, keeps the sign of a negative zero.
    TW_UNROLL for (auto& chunk : lanes.chunk) chunk = bits - typename Lanes<T, N>::Chunk{};
    return lanes;
}

// Single lanes then come through the load ports, which leaves the vector units free.
template <class T, unsigned N>
TW_INLINE void keep_in_memory(Lanes<T, N>& lanes) {
    asm("" : "+m"(lanes));
}

// The same bytes as lanes of another type.
template <class To, class From, unsigned N>
TW_INLINE auto as(const Lanes<From, N>& from) {
    Lanes<To, N * bits_of<From> / bits_of<To>> to;
    TW_UNROLL for (unsigned i = 0; i < to.chunks; ++i) to.chunk[i] =
        (typename decltype(to)::Chunk)from.chunk[i];
    return to;
}

// `Function::apply` on each chunk of one or two operands.
template <class Function, class T, unsigned N, class... Other>
TW_INLINE Lanes<T, N> each(const Lanes<T, N>& first, const Other&... other) {
    Lanes<T, N> result;
    TW_UNROLL for (unsigned i = 0; i < result.chunks; ++i) {
        result.chunk[i] = (typename Lanes<T, N>::Chunk)Function::apply(first.chunk[i], other.chunk[i]...);
    }
    return result;
}

#define TW_CHUNK_FUNCTION(Name, expression)     \
    struct Name {                               \
        template <class C>                      \
        static TW_INLINE auto apply(C a, C b) { \
            return expression;                  \
        }                                       \
    };
TW_CHUNK_FUNCTION(Add, a + b)
TW_CHUNK_FUNCTION(Subtract, a - b)
TW_CHUNK_FUNCTION(Multiply, a* b)
TW_CHUNK_FUNCTION(Min, b < a ? b : a)
TW_CHUNK_FUNCTION(Max, a < b ? b : a)
TW_CHUNK_FUNCTION(MaxDiff, a < b ? C{} : a - b)
TW_CHUNK_FUNCTION(And, a& b)
TW_CHUNK_FUNCTION(Or, a | b)
TW_CHUNK_FUNCTION(Xor, a ^ b)
TW_CHUNK_FUNCTION(Less, a < b)
TW_CHUNK_FUNCTION(AtLeast, a >= b)
TW_CHUNK_FUNCTION(Equal, a == b)
TW_CHUNK_FUNCTION(Unequal, a != b)
TW_CHUNK_FUNCTION(Apart, (a < b) | (b < a))  // How the device tests floats for inequality: never a NaN.
#undef TW_CHUNK_FUNCTION

#if TW_AVX2
namespace avx2 {

using Bytes = Simd<char, 32>;
using Shorts = Simd<short, 16>;
using Ints = Simd<int, 8>;
using Longs = Simd<long long, 4>;

// Sixteen bytes of integers, each extended to twice its width.
template <class From>
TW_INLINE Longs extend(Simd<From, 16 / sizeof(From)> half) {
#ifdef __clang__
    return (Longs) __builtin_convertvector(half, Simd<Wider<From>, 16 / sizeof(From)>);
#else
    if constexpr (one_of<From, int8>) return (Longs)__builtin_ia32_pmovsxbw256((Simd<char, 16>)half);
    if constexpr (one_of<From, uint8>) return (Longs)__builtin_ia32_pmovzxbw256((Simd<char, 16>)half);
    if constexpr (one_of<From, int16>) return (Longs)__builtin_ia32_pmovsxwd256((Simd<short, 8>)half);
    if constexpr (one_of<From, uint16>) return (Longs)__builtin_ia32_pmovzxwd256((Simd<short, 8>)half);
    if constexpr (one_of<From, int32>) return (Longs)__builtin_ia32_pmovsxdq256((Simd<int, 4>)half);
    if constexpr (one_of<From, uint32>) return (Longs)__builtin_ia32_pmovzxdq256((Simd<int, 4>)half);
#endif
}

// Two registers of signed integers, each saturated to To, which is half as wide.
template <class To>
TW_INLINE Longs pack(Longs low, Longs high) {
    Longs mixed;
    if constexpr (one_of<To, int8>) mixed = (Longs)__builtin_ia32_packsswb256((Shorts)low, (Shorts)high);
    if constexpr (one_of<To, uint8>) mixed = (Longs)__builtin_ia32_packuswb256((Shorts)low, (Shorts)high);
    if constexpr (one_of<To, int16>) mixed = (Longs)__builtin_ia32_packssdw256((Ints)low, (Ints)high);
    if constexpr (one_of<To, uint16>) mixed = (Longs)__builtin_ia32_packusdw256((Ints)low, (Ints)high);
    return __builtin_ia32_permdi256(mixed, 0xd8);
}

// The low halves of the integers in two registers.
template <class From>
TW_INLINE Longs truncate(Longs low, Longs high) {
    if constexpr (sizeof(From) == 8) {
        using Floats = Simd<float, 8>;
        return __builtin_ia32_permdi256((Longs)__builtin_ia32_shufps256((Floats)low, (Floats)high, 0x88),
                                        0xd8);
    } else {
        constexpr long long keep = sizeof(From) == 4 ? 0x0000ffff0000ffff : 0x00ff00ff00ff00ff;
        return pack<Int<4 * sizeof(From), false>>(low & keep, high & keep);
    }
}

}  // namespace avx2
#endif

// Integers to another width, as C++ converts them.
template <class To, class From, unsigned N>
TW_INLINE Lanes<To, N> resized(const Lanes<From, N>& from) {
    using Result = Lanes<To, N>;
    if constexpr (bits_of<To> == bits_of<From>) {
        return as<To>(from);
    } else if constexpr (FourBit<From>) {
        // Each byte becomes a 16-bit lane, which then splits into two bytes.
        auto pairs = resized<uint16>(as<uint8>(from));
        TW_UNROLL for (auto& pair : pairs.chunk) pair = (pair | pair << 4) & 0x0f0f;
        auto whole = as<Wider<From>>(pairs);
        if constexpr (has_sign<From>) {
            TW_UNROLL for (auto& chunk : whole.chunk) chunk = (chunk ^ 8) - 8;
        }
        return resized<To>(whole);
    } else if constexpr (FourBit<To>) {
        auto pairs = as<uint16>(resized<uint8>(from));
        TW_UNROLL for (auto& pair : pairs.chunk) pair = (pair & 0x0f) | (pair >> 4 & 0xf0);
        return as<To>(resized<uint8>(pairs));
    } else if constexpr (sizeof(To) > 2 * sizeof(From)) {
        return resized<To>(resized<Wider<From>>(from));
    } else if constexpr (2 * sizeof(To) < sizeof(From)) {
        return resized<To>(resized<Narrower<From>>(from));
#if TW_AVX2
    } else if constexpr (sizeof(To) > sizeof(From) && Result::bytes >= 32) {
        Result to;
        TW_UNROLL for (unsigned i = 0; i < to.chunks; ++i) {
            using Half = Simd<From, 16 / sizeof(From)>;
            Half half;
            if constexpr (Result::bytes == 32) {
                half = from.chunk[0];
            } else {
                const auto whole = (avx2::Longs)from.chunk[i / 2];
                half = (Half)(i % 2 ? __builtin_ia32_extract128i256(whole, 1)
                                    : __builtin_ia32_extract128i256(whole, 0));
            }
            to.chunk[i] = (typename Result::Chunk)avx2::extend<From>(half);
        }
        return to;
    } else if constexpr (Result::bytes >= 32) {
        Result to;
        TW_UNROLL for (unsigned i = 0; i < to.chunks; ++i) {
            to.chunk[i] = (typename Result::Chunk)avx2::truncate<From>((avx2::Longs)from.chunk[2 * i],
                                                                       (avx2::Longs)from.chunk[2 * i + 1]);
        }
        return to;
#endif
    } else {
        // The wider side's chunks set the pace.
        constexpr unsigned step = least(Result::width, Lanes<From, N>::width);
        Result to;
        TW_UNROLL for (unsigned i = 0; i < N; i += step) {
            Simd<From, step> piece;
            __builtin_memcpy(&piece, from.data() + i * sizeof(From), sizeof piece);
            const auto converted = __builtin_convertvector(piece, Simd<To, step>);
            __builtin_memcpy(to.data() + i * sizeof(To), &converted, sizeof converted);
        }
        return to;
    }
}

template <class T, unsigned N>
TW_INLINE Lanes<T, N> clamped(const Lanes<T, N>& lanes, int64 low, int64 high) {
    return each<Min>(each<Max>(lanes, filled<T, N>(T(low))), filled<T, N>(T(high)));
}

// Integers to a narrower type, saturating.
template <class To, class From, unsigned N>
TW_INLINE Lanes<To, N> saturated(const Lanes<From, N>& from) {
#if TW_AVX2
    if constexpr (one_of<From, int16, int32> && Integer<To> && Lanes<To, N>::bytes >= 32) {
        using Half = std::conditional_t<2 * sizeof(To) == sizeof(From), To, int16>;
        Lanes<Half, N> half;
        TW_UNROLL for (unsigned i = 0; i < half.chunks; ++i) {
            half.chunk[i] = (typename Lanes<Half, N>::Chunk)avx2::pack<Half>(
                (avx2::Longs)from.chunk[2 * i], (avx2::Longs)from.chunk[2 * i + 1]);
        }
        if constexpr (one_of<Half, To>) {
            return half;
        } else {
            return saturated<To>(half);
        }
    } else
#endif
        return resized<To>(clamped(from, has_sign<From> ? lowest<To> : 0, highest<To>));
}

// The vector unit reads and writes a denormal float as zero.
template <unsigned N>
TW_INLINE Lanes<float, N> flushed(const Lanes<float, N>& lanes) {
    auto words = as<int32>(lanes);
    TW_UNROLL for (auto& word : words.chunk) word &= ~((word & 0x7f800000) == 0) | int32(0x80000000);
    return as<float>(words);
}

template <class T>
struct FloatTable {
    float of[256];
    constexpr FloatTable() : of() {
        for (unsigned code = 0; code < 256; ++code) of[code] = T::from_bits(code);
    }
};
template <class T>
inline constexpr FloatTable<T> float_table;

template <class T, unsigned N>
TW_INLINE Lanes<float, N> floats(const Lanes<T, N>& from) {
    if constexpr (one_of<T, float>) {
        return from;
    } else if constexpr (one_of<T, bfloat16>) {
        auto words = resized<uint32>(as<uint16>(from));
        TW_UNROLL for (auto& word : words.chunk) word <<= 16;
        return as<float>(words);
    } else {
        Lanes<float, N> to;
        for (unsigned i = 0; i < N; ++i) {
            if constexpr (one_of<T, float8, bfloat8>) {
                to.set(i, float_table<T>.of[from.data()[i]]);
            } else {
                to.set(i, float(from.get(i)));
            }
        }
        return to;
    }
}

// An operand as lanes of an accumulator's type.
template <class Lane, class T, unsigned N>
TW_INLINE Lanes<Lane, N> promoted(const Lanes<T, N>& from) {
    static_assert(Real<T> || one_of<T, int64>,
                  "Arithmetic on complex vectors is not implemented by the simulator");
    static_assert(Floating<Lane> == Floating<T>,
                  "Floating-point vectors go with accfloat, and integer vectors with integer accumulators");
    if constexpr (one_of<T, bfloat16>) {
        auto halves = as<int16>(from);
        TW_UNROLL for (auto& half : halves.chunk) half &= ~((half & 0x7f80) == 0) | int16(0x8000);
        return floats(as<T>(halves));
    } else if constexpr (Floating<Lane>) {
        // The narrower formats' denormals are normal floats.
        return one_of<T, float> ? flushed(floats(from)) : floats(from);
    } else {
        return resized<Lane>(from);
    }
}

template <class Lane, class A, class B, unsigned N>
TW_INLINE Lanes<Lane, N> products(const Lanes<A, N>& a, const Lanes<B, N>& b) {
#if TW_AVX2
    if constexpr (one_of<Lane, int64> && !one_of<uint32, A, B>) {
        Lanes<Lane, N> left = promoted<Lane>(a);
        const Lanes<Lane, N> right = promoted<Lane>(b);
        TW_UNROLL for (unsigned i = 0; i < left.chunks; ++i) {
            left.chunk[i] = (Simd<int64, 4>)__builtin_ia32_pmuldq256((avx2::Ints)left.chunk[i],
                                                                     (avx2::Ints)right.chunk[i]);
        }
        return left;
    } else
#endif
        return each<Multiply>(promoted<Lane>(a), promoted<Lane>(b));
}

}  // namespace aie::host
