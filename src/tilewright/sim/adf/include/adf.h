// AMD's adaptive data flow (ADF) API, implemented for the host.
#pragma once

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

// AMD's header brings these, and projects rely on it. Emitted firmware does not, and builds faster without.
#ifdef TILEWRIGHT_PROJECT
#include <array>
#include <cstring>
#include <iostream>
#include <memory>

#include "adf/events.h"
#include "adf/packets.h"
#include "adf/windows.h"
#endif

#include <aie_api/aie.hpp>

#include "adf/buffers.h"
#include "adf/constraints.h"
#include "adf/global_memory.h"
#include "adf/graph.h"
#include "adf/signature.h"
#include "adf/streams.h"

#include <aie_api/host/intrinsics/cascade.hpp>

// AMD's own examples write adf::port<input> and adf::runtime<ratio>.
using adf::inout;
using adf::input;
using adf::output;
using adf::ratio;
