#pragma once

#include <map>
#include <vector>

#include "adf/entry.h"
#include "design.h"

namespace twsim {

// The global and static variables of one kernel source. The device has a copy in each tile's program,
// and the host only one, so the tiles take turns in it.
class TileGlobals final : public Globals {
  public:
    TileGlobals(const Marks& before, const Marks& after);

    void hand_to(const void* tile) override;

  private:
    std::vector<char> contents() const;

    Marks before_;
    Marks after_;
    std::vector<char> initial_;
    std::map<const void*, std::vector<char>> kept_;
    const void* owner_ = nullptr;
};

}  // namespace twsim
