#pragma once

#include "actor.h"

namespace twsim {

// Runs the groups on up to `threads` threads until none can go on. The result does not depend on the
// order, since an actor only ever waits for its own links. Throws the first fault.
void run_until_still(std::vector<Group>& groups, unsigned threads);

}  // namespace twsim
