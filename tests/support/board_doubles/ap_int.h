// A test double of HLS's integers: only ranges of whole bytes, which is all that the movers and adapters use.
#pragma once

#include <cassert>
#include <cstdint>
#include <cstring>

template <int Bits>
class ap_uint {
    struct Range {
        unsigned char* first;
        size_t count;

        operator uint32_t() const {
            assert(count <= 4);
            uint32_t value = 0;
            std::memcpy(&value, first, count);
            return value;
        }
        void operator=(uint32_t value) {
            assert(count <= 4);
            std::memcpy(first, &value, count);
        }
        template <int Other>
        void operator=(const ap_uint<Other>& value) {
            assert(count * 8 == Other);
            std::memcpy(first, value.bytes, count);
        }
    };

  public:
    ap_uint(uint32_t value = 0) { std::memcpy(bytes, &value, sizeof value); }

    template <class Slice, class = decltype(Slice::count)>
    ap_uint(const Slice& slice) {
        assert(slice.count * 8 == Bits);
        std::memcpy(bytes, slice.first, slice.count);
    }

    void operator|=(const ap_uint& other) {
        for (int n = 0; n < Bits / 8; ++n) bytes[n] |= other.bytes[n];
    }

    Range range(int high, int low) {
        assert(low >= 0 && low % 8 == 0 && high % 8 == 7 && high < Bits);
        return {bytes + low / 8, size_t(high + 1 - low) / 8};
    }

    unsigned char bytes[Bits / 8] = {};
};
