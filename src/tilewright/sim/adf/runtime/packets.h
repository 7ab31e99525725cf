#pragma once

#include "channel.h"

namespace twsim {

// A pktmerge or a pktsplit. It passes on whole packets: from whichever input has one, to the output that
// the header names. A DMA adds the header to each buffer that it sends, and drops it from what it takes.
class PacketSwitch final : public Actor {
  public:
    explicit PacketSwitch(const Node& node);

    bool step(Wakes& wakes) override;
    Wait waiting() const override;

    std::vector<Reader*> inputs;
    std::vector<Channel*> outputs;

  private:
    bool open_packet(Wakes& wakes);
    bool pass_on(Wakes& wakes);
    size_t left_in_packet() const;

    const Node& node_;
    size_t from_ = 0;
    Channel* to_ = nullptr;  // While a packet is under way.
    uint32_t header_ = 0;
    size_t header_left_ = 0;
    size_t passed_ = 0;
};

// UG1079, "Packet Processing". A source that has no location is given as the programmable logic is.
uint32_t packet_header(unsigned type, unsigned id, const Node& source);

// The ID of the packets that reach a kernel's port from its `index`th source, or leave it for its
// `index`th sink. It is the number of the split's output or, with no split, of the merge's input.
unsigned packet_id(const Pin& pin, unsigned index);

}  // namespace twsim
