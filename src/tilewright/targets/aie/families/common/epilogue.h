// From sums of products to a layer's results: bias, scaling, rounding, zero point and clamp.
#pragma once

#include "product.h"

namespace tw {

// Sums that start from the bias. `bias` holds 32 lanes for each group of channels.
template <class Tag, unsigned Lanes, class T>
TW_ALWAYS inline aie::accum<Tag, Lanes> biased(const T* bias, unsigned group) {
    constexpr unsigned kPiece = Lanes < 32 ? Lanes : 32;
    aie::accum<Tag, kPiece> piece;
    piece.from_vector(aie::load_v<kPiece>(bias + 32 * group));
    aie::accum<Tag, Lanes> sums;
    unrolled<Lanes / kPiece>([&](unsigned n) TW_ALWAYS { sums.insert(n, piece); });
    return sums;
}

// Finishes blocks of sums. Each row of a block is one group of channels.
//
// The table has 16 words of scalars. Then come, for each group, 32 lanes of multipliers if there are any
// and 32 lanes of offsets if there are any.
template <class P, unsigned Lanes>
class Epilogue {
    using Result = typename P::Result;
    using Work = typename P::Work;  // What the shift narrows to, before the zero point is added.
    using Multiplier = typename P::Multiplier;

    static constexpr bool kFloat = std::is_same_v<typename P::Sum, accfloat>;
    static constexpr unsigned kPiece = Lanes < 32 ? Lanes : 32;
    static constexpr unsigned kMultiplierWords = P::kMultiply ? 32 * sizeof(Multiplier) / 4 : 0;
    static constexpr unsigned kGroupWords = kMultiplierWords + (P::kOffset ? 32 : 0);

  public:
    TW_ALWAYS explicit Epilogue(const int32* table) : groups_(table + 16) {
        aie::set_rounding(P::kRounding);
        aie::set_saturation(aie::saturation_mode::saturate);
        if constexpr (!kFloat) shift_ = table[0];
        if constexpr (P::kOffset && !kFloat) offset_shift_ = table[1];
        if constexpr (P::kMultiply && std::is_same_v<typename P::Sum, acc64>) pre_shift_ = table[2];
        if constexpr (P::kZeroPoint) zero_point_ = filled(table[3]);
        if constexpr (P::kLow) low_ = filled(table[4]);
        if constexpr (P::kHigh) high_ = filled(table[5]);
    }

    TW_ALWAYS void store(Result* to, const aie::accum<typename P::Sum, Lanes>& sums, unsigned group) const {
        unrolled<Lanes / kPiece>([&](unsigned piece) TW_ALWAYS {
            aie::store_v(to + piece * kPiece, finished(sums.template extract<kPiece>(piece), group));
        });
    }

    TW_ALWAYS aie::vector<Result, kPiece> finished(const aie::accum<typename P::Sum, kPiece>& sums,
                                                   unsigned group) const {
        aie::vector<Work, kPiece> values = scaled(sums, groups_ + group * kGroupWords);
        if constexpr (P::kLow) values = aie::max(values, low_);
        if constexpr (P::kHigh) values = aie::min(values, high_);
        if constexpr (P::kZeroPoint) values = aie::add(values, zero_point_);
        if constexpr (sizeof(Work) == sizeof(Result)) {
            return values;
        } else if constexpr (std::is_signed_v<Result>) {
            return values.pack();
        } else {
            return values.template cast_to<std::make_unsigned_t<Work>>().pack();
        }
    }

  private:
    // Floats are in the table as their bits, since the core has no scalar floating point.
    TW_ALWAYS static aie::vector<Work, kPiece> filled(int32 word) {
        if constexpr (kFloat) {
            using Bits = std::conditional_t<sizeof(Work) == 2, int16, int32>;
            return aie::broadcast<Bits, kPiece>(Bits(word)).template cast_to<Work>();
        } else {
            return aie::broadcast<Work, kPiece>(Work(word));
        }
    }

    template <class T>
    TW_ALWAYS static aie::vector<T, kPiece> lanes(const int32* words) {
        return aie::load_v<kPiece * sizeof(T) / 4>(words).template cast_to<T>();
    }

    TW_ALWAYS aie::vector<Work, kPiece> scaled(const aie::accum<typename P::Sum, kPiece>& sums,
                                               const int32* group) const {
        if constexpr (kFloat) {
            aie::accum<accfloat, kPiece> result = sums;
            if constexpr (P::kMultiply) {
                result.from_vector(
                    math::product<Work>(sums.template to_vector<float>(), lanes<float>(group)));
            }
            if constexpr (P::kOffset) result = aie::add(result, lanes<float>(group + kMultiplierWords));
            return result.template to_vector<Work>();
        } else if constexpr (P::kOffset) {
            aie::accum<acc64, kPiece> offsets;
            offsets.from_vector(lanes<int32>(group + kMultiplierWords), offset_shift_);
            return aie::mac(offsets, narrowed(sums), lanes<Multiplier>(group))
                .template to_vector<Work>(shift_);
        } else if constexpr (P::kMultiply) {
            return aie::mul<acc64>(narrowed(sums), lanes<Multiplier>(group)).template to_vector<Work>(shift_);
        } else if constexpr (sizeof(Work) == 4 && std::is_same_v<typename P::Sum, acc32>) {
            return sums.template to_vector<Work>();
        } else {
            return sums.template to_vector<Work>(shift_);
        }
    }

    // The multiplier takes 32 bits. Wider sums round to odd, which leaves the one final rounding exact.
    TW_ALWAYS aie::vector<int32, kPiece> narrowed(const aie::accum<typename P::Sum, kPiece>& sums) const {
        if constexpr (P::kWide) {
            aie::set_rounding(aie::rounding_mode::floor);
            const aie::vector<int32, kPiece> below = sums.template to_vector<int32>(pre_shift_);
            aie::set_rounding(aie::rounding_mode::ceil);
            const aie::vector<int32, kPiece> above = sums.template to_vector<int32>(pre_shift_);
            aie::set_rounding(P::kRounding);
            return aie::bit_or(below, aie::sub(above, below));
        } else {
            return sums.template to_vector<int32>();
        }
    }

    const int32* groups_;
    int shift_ = 0, offset_shift_ = 0, pre_shift_ = 0;
    aie::vector<Work, kPiece> zero_point_, low_, high_;
};

}  // namespace tw
