#pragma once

#include "machine.h"

namespace twsim {

// A library's graph has no main(), so this is the host of one external buffer for one run. It starts one
// transfer on each port for each iteration, and an iteration's reads once its writes have ended.
class ExternalData {
  public:
    ExternalData(Machine& machine, const Node& node, uint64_t iterations);

    // For a buffer that the graph only reads: one content for all iterations, or one for each.
    void give(const char* data, size_t bytes);
    // Starts what can be started now, and says whether that was anything.
    bool start_transfers();

    // Where each iteration's content is added, once it is written.
    Bytes* record = nullptr;

  private:
    char* copy(uint64_t iteration) { return memory_.data() + iteration % copies * bytes_; }

    // One is written while the other is read.
    static constexpr uint64_t copies = 2;

    const Node& node_;
    const uint64_t iterations_;
    const size_t bytes_;
    std::vector<DdrChannel*> writers_;
    std::vector<DdrChannel*> readers_;
    Bytes memory_;
    uint64_t begun_ = 0;
    uint64_t written_ = 0;
};

}  // namespace twsim
