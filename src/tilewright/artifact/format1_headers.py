"""Exact edits to the kernel headers that format 1 stored: old text to new, by file. These are frozen."""

from collections.abc import Mapping

_HELPERS = """\
// For most mixed types, AMD's API refuses an mmul whose tag names the width of its sums.
template <class Sum, class A, class B>
using ProductTag = std::conditional_t<sizeof(A) == sizeof(B), Sum, accauto>;

// On AIE-MLv2, AMD's aie::mac does not compile with 64-bit sums of two 16-bit factors.
template <class Tag, unsigned N, class A, class B>
TW_ALWAYS inline auto summed(const aie::accum<Tag, N>& sums, const aie::vector<A, N>& a,
                             const aie::vector<B, N>& b) {
    if constexpr (__AIE_ARCH__ == 22 && std::is_same_v<Tag, acc64> && sizeof(A) <= 2 && sizeof(B) <= 2) {
        return aie::add(sums, aie::mul<acc64>(a, b));
    } else {
        return aie::mac(sums, a, b);
    }
}

// In AMD's open compiler, aie::abs takes AIE-ML's floats for integers.
template <class T, unsigned N>
TW_ALWAYS inline aie::vector<T, N> unsigned_float(const aie::vector<T, N>& x) {
    using Bits = std::conditional_t<sizeof(T) == 4, int32, int16>;
    const auto rest = aie::broadcast<Bits, N>(Bits(sizeof(T) == 4 ? 0x7fffffff : 0x7fff));
    return aie::bit_and(x.template cast_to<Bits>(), rest).template cast_to<T>();
}

// The device compares FP32 by subtracting, which fails for equal infinities. Two such become 1 and 1.
template <class T, unsigned N>
TW_ALWAYS inline aie::vector<T, N> comparable(const aie::vector<T, N>& x, const aie::vector<T, N>& other) {
    if constexpr (std::is_same_v<T, float>) {
        const auto infinity = aie::broadcast<int32, N>(0x7f800000);
        const auto same = aie::eq(x.template cast_to<int32>(), other.template cast_to<int32>());
        const auto infinite = aie::eq(unsigned_float(x).template cast_to<int32>(), infinity);
        return aie::select(x, aie::broadcast<float, N>(1.0f), same & infinite);
    } else {
        return x;
    }
}

// Whether a float's magnitude is below 2^Exponent. With 128, that is whether it is finite.
template <int Exponent, unsigned N>
TW_ALWAYS inline aie::mask<N> is_under(const aie::vector<float, N>& x) {
    const auto limit = aie::broadcast<int32, N>((127 + Exponent) << 23);
    return aie::lt(unsigned_float(x).template cast_to<int32>(), limit);
}

// The device's FP32 multiply gives NaN for a factor or a product that is infinite or nearly so. This halves
// a large factor first, and takes infinite results from the product of the upper halves.
template <class T, unsigned N>
TW_ALWAYS inline aie::vector<T, N> any_product(const aie::vector<T, N>& a, const aie::vector<T, N>& b) {
    if constexpr (std::is_same_v<T, float>) {
        const auto upper = [](const auto& x) TW_ALWAYS {
            return aie::filter_odd(x.template cast_to<int16>()).template cast_to<bfloat16>();
        };
        const auto halved = [](const auto& x, const aie::mask<N>& where) TW_ALWAYS {
            const auto bits = x.template cast_to<int32>();
            const auto half = aie::sub(bits, aie::broadcast<int32, N>(1 << 23));
            return aie::select(bits, half, where).template cast_to<float>();
        };
        const aie::mask<N> first = ~is_under<63>(a), second = ~(is_under<63>(b) | first);
        const auto coarse = aie::mul(upper(a), upper(b)).template to_vector<float>();
        const auto fine = aie::mul(halved(a, first), halved(b, second)).template to_vector<float>();
        const auto whole = aie::select(fine, aie::add(fine, fine), first | second);
        return aie::select(coarse, whole, is_under<128>(coarse));
    } else {
        return aie::mul(a, b).template to_vector<T>();
    }
}

"""

_STORE_PIXELS = """\
// AMD's store_unaligned_v also rewrites what follows the vector, which may be another buffer. This touches
// only the words of 16 bytes that the vector lies in.
template <unsigned Count>
TW_ALWAYS inline void store_pixels(void* to, const Bytes<Count>& bytes) {
    const unsigned past = reinterpret_cast<uintptr_t>(to) % 16;
    uint8 *const first = static_cast<uint8*>(to) - past, *const last = first + (past ? Count : Count - 16);
    const Bytes<Count> turned = aie::shuffle_up_rotate(bytes, past);
    const Bytes<16> ends = turned.template extract<16>(0);
    const Bytes<16> before = aie::load_v<16>(first), after = aie::load_v<16>(last);
    const aie::mask<16> is_head = lanes_between<16>(past, 16);
    aie::store_v(last, aie::select(ends, after, is_head));
    aie::store_v(first, aie::select(before, ends, is_head));
    unrolled<Count / 16 - 1>([&](unsigned n) TW_ALWAYS {
        aie::store_v(first + 16 * (n + 1), turned.template extract<16>(n + 1));
    });
}

// Sets the results, so that store_pixels never loads what nothing has written.
template <class P, unsigned Channels, class T>
TW_ALWAYS inline void clear(T* y) {
    constexpr unsigned kBytes = P::kRows * P::kColumns * Channels * sizeof(T);
    if constexpr (P::kColumns % P::kM) {
        uint8* const to = reinterpret_cast<uint8*>(y);
        for (unsigned at = 0; at < kBytes; at += 16) aie::store_v(to + at, aie::zeros<uint8, 16>());
    }
}

"""

_WITHIN = "aie::min(aie::max({}, all(-0x1p60f)), all(0x1p60f))"

EDITS: Mapping[str, Mapping[str, str]] = {
    "common.h": {"// Copies of a vector": _HELPERS + "// Copies of a vector"},
    "dense.h": {
        "typename P::Factor, typename P::Sum>;": "typename P::Factor,\n"
        "    ProductTag<typename P::Sum, typename P::Input, typename P::Factor>>;"
    },
    "conv.h": {
        "typename P::Weight, typename P::Sum>;": "typename P::Weight,\n"
        "        ProductTag<typename P::Sum, typename P::Input, typename P::Weight>>;",
        "    const Epilogue<": "    planes::clear<P, P::kResultPlanes * P::kN>(y);\n    const Epilogue<",
    },
    "pool.h": {"    const uint8*": "    planes::clear<P, P::kPlanes * P::kChannels>(y);\n    const uint8*"},
    "matmul.h": {"Left, Right, typename P::Sum>;": "Left, Right, ProductTag<typename P::Sum, Left, Right>>;"},
    "planes.h": {
        "// The words of a tile's": _STORE_PIXELS + "// The words of a tile's",
        "aie::store_unaligned_v(plane + result * Channels, values, Channels);": (
            "store_pixels(plane + result * Channels, values.template cast_to<uint8>());"
        ),
        # FP32 pooling's fill may meet a zero weight in the next layer, so it becomes BF16's bound.
        "    const Bytes<kChunk> fill = aie::broadcast<int32, kChunk / 4>(place[kFill])": (
            "    const bool is_float_bound = P::kPixel == 32 && (place[kFill] & 0x7fffffff) == 0x7f7fffff;\n"
            "    const int32 word = is_float_bound ? place[kFill] & ~0xffff : place[kFill];\n"
            "    const Bytes<kChunk> fill = aie::broadcast<int32, kChunk / 4>(word)"
        ),
    },
    "epilogue.h": {
        "result = aie::mul(sums.template to_vector<float>(), lanes<float>(group));": (
            "result.from_vector(any_product(sums.template to_vector<float>(), lanes<float>(group)));"
        )
    },
    "float_math.h": {
        "guess = times(x, inverse);": "guess = any_product(x, inverse);",
        "corrected, is_below(aie::abs(guess), 0x1p127f));": "corrected, is_under<128>(corrected));",
        "half = times(x, all(0.5f));": "half = from_bits(aie::sub(bits(x), all(1 << 23)));",
        "times(aie::abs(x), all(": "times(aie::min(aie::abs(x), all(16.0f)), all(",
        "return times(x, sigmoid<T>(": "return any_product(x, sigmoid<T>(",
        "power(const Floats& x, const Floats& y) {\n": (
            "power(const Floats& x, const Floats& exponent) {\n"
            f"    const Floats y = {_WITHIN.format('exponent')};\n"
        ),
        "aie::max(log<float>(aie::abs(x)), all(-0x1p60f))": _WITHIN.format("log<float>(aie::abs(x))"),
        "aie::abs(": "unsigned_float(",
    },
    "formula.h": {
        "aie::mac(sums, lanes::unpacked(": "summed(sums, lanes::unpacked(",
        "        aie::parallel_lookup<Code, Table> entries(table, 0, std::is_signed_v<Code> ? 128 : 0);\n"
        "        return as<Result>(entries.fetch(codes));\n": (
            "        if constexpr (std::is_signed_v<Code>) {\n"
            "            return as<Result>(aie::parallel_lookup<Code, Table>(table, 0, 128).fetch(codes));\n"
            "        } else {\n"
            "            return as<Result>(aie::parallel_lookup<Code, Table>(table).fetch(codes));\n"
            "        }\n"
        ),
        "return aie::mul(x, y).template to_vector<T>();": "return any_product(x, y);",
        "    // Each of Newton's steps flips the sign of an infinite guess.\n"
        "    return math::unless_not_positive(aie::abs(math::times(x, math::inverse_root<T>(x))), x, 0);": (
            "    const Floats found = any_product(x, math::inverse_root<T>(x));\n"
            "    return math::with_limits(found, x, 0, math::kInfinityBits);"
        ),
        "guess = math::times(x, inverse);": "guess = any_product(x, inverse);",
        "with_limits(corrected, x,": "with_limits(aie::select(guess, corrected, is_under<127>(x)), x,",
        "aie::select(result, math::times(result, square), is_set);": (
            "aie::select(result, bit ? math::times(result, square) : square, is_set);"
        ),
        "aie::to_float<float>(count), y));": "aie::to_float<float>(count), y) & is_under<128>(result));",
        "math::times(as<float>(x), math::": "any_product(as<float>(x), math::",
        "(x, y)))\n": "(comparable(x, y), comparable(y, x))))\n",
        "aie::abs(": "unsigned_float(",
    },
    "norm.h": {
        "aie::mac_square(squares, codes)": "summed(squares, codes, codes)",
        "aie::mac(start, all(int16(P::kCount)), codes)": "summed(start, all(int16(P::kCount)), codes)",
        "math::times(totals, all(kShare))": "any_product(totals, all(kShare))",
        "aie::eq(math::bits(variances), all(math::kInfinityBits))": "~is_under<128>(variances)",
        "math::times(aie::sub(values(row, column), mean), root)": (
            "any_product(aie::sub(values(row, column), mean), root)"
        ),
    },
    "reduction.h": {"math::times(total,": "any_product(total,"},
    "scan.h": {
        "math::plus_product(as<float>(aie::load_v<kCount>(drive + at)), factor, h);": (
            "aie::add(as<float>(aie::load_v<kCount>(drive + at)), any_product(factor, h));"
        )
    },
}
