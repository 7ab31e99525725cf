// The intrinsics that move lanes within and between 512-bit registers.
#pragma once

#include "../reshape.hpp"
#include "registers.hpp"

// Mode Tb_RxC reads the two operands as row-major matrices of R x C elements of b bits, and transposes each.
// The result is the low half of all that, or in a mode that ends in _hi the high half. The order is that of
// AIE-ML's mode numbers (Xilinx/llvm-aie, aiev2_enums.h).
// clang-format off
#define TW_SHUFFLE_MODES(whole, halves)                                                               \
    halves(8, 64, 2) halves(16, 32, 2) halves(32, 16, 2) halves(64, 8, 2) halves(128, 4, 2)           \
    halves(256, 2, 2) halves(128, 2, 4) halves(64, 2, 8) halves(32, 2, 16) halves(16, 2, 32)          \
    halves(8, 2, 64) halves(512, 1, 2) halves(16, 16, 4) halves(16, 4, 16) whole(16, 8, 4)            \
    whole(16, 4, 8) halves(32, 8, 4) halves(32, 4, 8) whole(32, 4, 4) whole(8, 8, 8) whole(8, 16, 4)  \
    whole(8, 4, 16)
// clang-format on

namespace aie::host {
// AIE-MLv2 numbers its modes otherwise, so there a mode that is given as a number is a fault.
inline constexpr unsigned first_shuffle_mode = is_v2 ? 256 : 0;
}  // namespace aie::host

#define TW_MODE(name) name, shuffle_##name = name,
#define TW_WHOLE(b, r, c) TW_MODE(T##b##_##r##x##c)
#define TW_HALVES(b, r, c) TW_MODE(T##b##_##r##x##c##_lo) TW_MODE(T##b##_##r##x##c##_hi)
enum eShuffleMode : int {
    tw_no_shuffle_mode = int(aie::host::first_shuffle_mode) - 1,
    TW_SHUFFLE_MODES(TW_WHOLE, TW_HALVES)
};
#undef TW_MODE
#undef TW_WHOLE
#undef TW_HALVES

namespace aie::host {

struct ShuffleMode {
    unsigned bytes, rows, columns, half;
};

#define TW_WHOLE(b, r, c) {b / 8, r, c, 0},
#define TW_HALVES(b, r, c) {b / 8, r, c, 0}, {b / 8, r, c, 1},
inline constexpr ShuffleMode shuffle_modes[] = {TW_SHUFFLE_MODES(TW_WHOLE, TW_HALVES)};
#undef TW_WHOLE
#undef TW_HALVES
#undef TW_SHUFFLE_MODES

template <class T, unsigned N>
TW_LANES Lanes<T, N> shuffled_in_mode(const Lanes<T, N>& a, const Lanes<T, N>& b, unsigned number) {
    if (number - first_shuffle_mode >= sizeof shuffle_modes / sizeof(ShuffleMode))
        twsim::fail("the simulator does not implement shuffle mode %u", number);
    const auto [bytes, rows, columns, half] = shuffle_modes[number - first_shuffle_mode];
    Lanes<T, N> result;
    for (unsigned i = 0; i < a.bytes; ++i) {
        const unsigned element = (half * a.bytes + i) / bytes, place = element % (rows * columns);
        const unsigned from = (element - place + place % rows * columns + place / rows) * bytes + i % bytes;
        result.data()[i] = (from < a.bytes ? a : b).data()[from % a.bytes];
    }
    return result;
}

template <class T, unsigned N>
concept OneRegister = N * bits_of<T> == vector_unit_bits;

}  // namespace aie::host

template <class T, unsigned N>
    requires aie::host::OneRegister<T, N>
TW_INLINE auto shuffle(const aie::vector<T, N>& a, const aie::vector<T, N>& b, unsigned mode) {
    using namespace aie::host;
    aie::vector<T, N> result(shuffled_in_mode(a.lanes, b.lanes, mode));
    trace<Op::move, 1, 1, Share::whole>(result.origin, a.origin, b.origin);
    return native(result);
}

template <class T, unsigned N>
    requires aie::host::OneRegister<T, N>
TW_INLINE auto shuffle(const aie::vector<T, N>& a, unsigned mode) {
    return ::shuffle(a, aie::vector<T, N>(), mode);
}

template <class T, unsigned N>
    requires aie::host::OneRegister<T, N>
TW_INLINE auto shift(const aie::vector<T, N>& a, const aie::vector<T, N>& b, unsigned lanes) {
    return aie::host::native(aie::shuffle_down_fill(a, b, lanes));
}

template <class T, unsigned N>
    requires aie::host::OneRegister<T, N>
TW_INLINE auto shift_bytes(const aie::vector<T, N>& a, const aie::vector<T, N>& b, unsigned bytes) {
    return aie::host::native(
        ::shift(a.template cast_to<uint8>(), b.template cast_to<uint8>(), bytes).template cast_to<T>());
}
