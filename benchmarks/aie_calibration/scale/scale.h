#pragma once

#include <adf.h>

void scale(adf::input_buffer<int16>& __restrict x, adf::output_buffer<int16>& __restrict y);
