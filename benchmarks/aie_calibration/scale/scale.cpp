#include "scale.h"

#include <aie_api/aie.hpp>

// The guide's kernel is given both when it runs, so its compiler knows neither.
int count = 1024;
int16 factor = 3;

void scale(adf::input_buffer<int16>& __restrict x, adf::output_buffer<int16>& __restrict y) {
    const int16* from = x.data();
    int16* to = y.data();
    const int16 times = factor;
    const int passes = count / LANES;
    for (int pass = 0; pass < passes; ++pass, from += LANES, to += LANES) DIRECTIVES {
#if LANES == 1
            *to = *from * times;
#else
            aie::store_v(to, aie::mul(aie::load_v<LANES>(from), times).to_vector<int16>());
#endif
        }
}
