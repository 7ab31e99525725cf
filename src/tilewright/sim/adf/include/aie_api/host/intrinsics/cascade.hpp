// The intrinsics that reach a kernel's cascades without naming its ports. A cascade carries bits, so they
// take any type, whatever the port's. adf.h includes this file, which needs the graph runtime.
#pragma once

#include <adf/streams.h>

namespace aie::host {

template <class Port>
TW_INLINE Port* own_cascade(twsim::Side side) {
    return reinterpret_cast<Port*>(&twsim::own_port(twsim::Kind::cascade, side));
}

template <class V>
struct GetCascade {
    TW_INLINE Native<V> operator()(int enable = 1) const {
        if (!enable) return {};
        return twsim::receive<V>(own_cascade<input_cascade<acc32>>(twsim::Side::in));
    }
};

}  // namespace aie::host

template <aie::host::Sized V>
TW_INLINE void put_mcd(const V& value, int enable = 1) {
    static_assert(V::bits() >= 512 && V::bits() <= aie::host::accumulator_bits,
                  "put_mcd takes whole words of 512 bits, up to one accumulator register");
    if (enable) twsim::send(aie::host::own_cascade<output_cascade<acc32>>(twsim::Side::out), value);
}

#define TW_GET(kind, type, one_word, two_words)                                                  \
    inline constexpr aie::host::GetCascade<aie::kind<type, one_word>> get_scd_v##one_word##type; \
    inline constexpr aie::host::GetCascade<aie::kind<type, two_words>> get_scd_v##two_words##type;
TW_GET(vector, int4, 128, 256)
TW_GET(vector, uint4, 128, 256)
TW_GET(vector, int8, 64, 128)
TW_GET(vector, uint8, 64, 128)
TW_GET(vector, int16, 32, 64)
TW_GET(vector, uint16, 32, 64)
TW_GET(vector, int32, 16, 32)
TW_GET(vector, uint32, 16, 32)
TW_GET(vector, bfloat16, 32, 64)
TW_GET(vector, float, 16, 32)
TW_GET(accum, acc32, 16, 32)
TW_GET(accum, acc64, 8, 16)
TW_GET(accum, accfloat, 16, 32)
#if __AIE_ARCH__ == 22
inline constexpr aie::host::GetCascade<aie::accum<acc32, 64>> get_scd_v64acc32;
inline constexpr aie::host::GetCascade<aie::accum<acc64, 32>> get_scd_v32acc64;
inline constexpr aie::host::GetCascade<aie::accum<accfloat, 64>> get_scd_v64accfloat;
#endif
#undef TW_GET
