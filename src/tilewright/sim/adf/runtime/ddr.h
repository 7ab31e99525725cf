#pragma once

#include <deque>
#include <optional>

#include "channel.h"

namespace twsim {

// A DMA channel of an interface tile, behind a GMIO or one port of an external buffer. It works through the
// transfers that the host has started.
class DdrChannel final : public Actor {
  public:
    explicit DdrChannel(const Pin& pin);

    bool step(Wakes& wakes) override;
    Wait waiting() const override;
    bool is_edge() const override { return true; }

    // The memory must outlive the transfer. An external buffer's moves one pass, whatever `bytes` is.
    void start(const char* address, size_t bytes = 0);
    size_t pending() const { return transfers_.size(); }
    size_t unsent() const override;

    Reader* input = nullptr;
    Channel* output = nullptr;
    // With no transfer, an input then gives zeros, and an output adds to `received`.
    bool free_running = false;
    Bytes received;

  private:
    struct Transfer {
        char* address;
        size_t bytes;
    };

    size_t move(Span stream);

    const Pin& pin_;
    std::optional<Walk> walk_;
    std::deque<Transfer> transfers_;
    Walk::Cursor cursor_;
    size_t done_ = 0;  // Of the first transfer.
    uint64_t moved_ = 0;
};

}  // namespace twsim
