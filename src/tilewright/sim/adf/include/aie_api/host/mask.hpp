// aie::mask: one bit for each lane of a vector.
#pragma once

#include "lanes.hpp"
#include "trace.hpp"

namespace aie {

template <unsigned Elems>
class mask {
  public:
    // A byte for each lane, 0 or -1, so that comparing and selecting stay in the host's vector registers.
    int8 lane[Elems];
    [[no_unique_address]] host::Origin<host::File::none, 1> origin;

    static constexpr unsigned size() { return Elems; }

    constexpr explicit mask(bool set = false) : lane() {
        for (int8& each : lane) each = set ? -1 : 0;
    }

    template <class... Words>
    static constexpr mask from_uint32(uint32 first, Words... rest) {
        const uint32 words[] = {first, uint32(rest)...};
        return from_words(words);
    }

    template <class... Words>
    static constexpr mask from_uint64(uint64 first, Words... rest) {
        const uint64 words[] = {first, uint64(rest)...};
        return from_words(words);
    }

    constexpr bool test(unsigned i) const { return lane[i]; }
    constexpr void set(unsigned i) { lane[i] = -1; }
    constexpr void clear(unsigned i) { lane[i] = 0; }
    constexpr uint32 to_uint32(unsigned word) const { return uint32(bits_from(32 * word)); }
    constexpr uint64 to_uint64(unsigned word) const { return bits_from(64 * word); }
    constexpr bool empty() const { return count() == 0; }
    constexpr bool full() const { return count() == Elems; }

    constexpr uint32 to_uint32() const {
        static_assert(Elems <= 32, "to_uint32 needs a word's index, unless the mask has at most 32 lanes");
        return to_uint32(0);
    }

    constexpr uint64 to_uint64() const {
        static_assert(Elems == 64, "to_uint64 needs a word's index, unless the mask has 64 lanes");
        return to_uint64(0);
    }

    constexpr unsigned count() const {
        unsigned total = 0;
        for (int8 each : lane) total -= each;
        return total;
    }

    constexpr bool operator==(const mask& other) const {
        return (*this & ~other).empty() && count() == other.count();
    }

    TW_INLINE constexpr mask& operator&=(const mask& other) {
        for (unsigned i = 0; i < Elems; ++i) lane[i] &= other.lane[i];
        return derived_from(other);
    }

    TW_INLINE constexpr mask& operator|=(const mask& other) {
        for (unsigned i = 0; i < Elems; ++i) lane[i] |= other.lane[i];
        return derived_from(other);
    }

    TW_INLINE constexpr mask& operator<<=(unsigned shift) {
        for (unsigned i = Elems; i-- > 0;) lane[i] = i >= shift ? lane[i - shift] : 0;
        return derived_from(*this);
    }

    TW_INLINE constexpr mask& operator>>=(unsigned shift) {
        for (unsigned i = 0; i < Elems; ++i) lane[i] = shift < Elems - i ? lane[i + shift] : 0;
        return derived_from(*this);
    }

    TW_INLINE constexpr mask operator~() const {
        mask result = *this;
        for (int8& each : result.lane) each = ~each;
        return result.derived_from(*this);
    }

    TW_INLINE constexpr mask operator&(const mask& other) const { return mask(*this) &= other; }
    TW_INLINE constexpr mask operator|(const mask& other) const { return mask(*this) |= other; }
    TW_INLINE constexpr mask operator<<(unsigned shift) const { return mask(*this) <<= shift; }
    TW_INLINE constexpr mask operator>>(unsigned shift) const { return mask(*this) >>= shift; }

  private:
    template <class Word, size_t Count>
    static constexpr mask from_words(const Word (&words)[Count]) {
        constexpr unsigned bits = 8 * sizeof(Word);
        static_assert(Count == host::ceil_div(Elems, bits), "The words must cover the mask exactly");
        mask result;
        for (unsigned i = 0; i < Elems; ++i) result.lane[i] = -int8(words[i / bits] >> i % bits & 1);
        return result;
    }

    constexpr uint64 bits_from(unsigned first) const {
        uint64 bits = 0;
        for (unsigned i = 0; i < 64 && first + i < Elems; ++i) bits |= uint64(lane[first + i] & 1) << i;
        return bits;
    }

    // Masks live in scalar registers.
    TW_INLINE constexpr mask& derived_from(const mask& other) {
        if (!std::is_constant_evaluated()) {
            host::trace<host::Op::scalar, 1, host::ceil_div(Elems, 32)>(origin, origin, other.origin);
        }
        return *this;
    }
};

}  // namespace aie
