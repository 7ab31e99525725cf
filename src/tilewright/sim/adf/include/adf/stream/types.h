// Projects include this part of AMD's headers by name.
#pragma once

#include <adf.h>
