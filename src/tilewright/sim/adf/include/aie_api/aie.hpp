// Tilewright's host implementation of AMD's AI Engine API, for AIE-ML and AIE-MLv2.
#pragma once

#include "host/block_copies.hpp"
#include "host/complex.hpp"
#include "host/elementary.hpp"
#include "host/elementwise.hpp"
#include "host/intrinsics/products.hpp"
#include "host/intrinsics/shuffles.hpp"
#include "host/lookup.hpp"
#include "host/memory.hpp"
#include "host/mmul.hpp"
#include "host/multiply.hpp"
#include "host/reshape.hpp"
#include "host/sliding.hpp"
#include "host/unimplemented.hpp"
