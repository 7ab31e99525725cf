#pragma once

#include <optional>

#include "core.h"
#include "ddr.h"
#include "movers.h"

namespace twsim {

// A design at work: an actor for each part of the array, and a channel for each link.
class Machine {
  public:
    explicit Machine(Design& design);

    void grant(uint64_t iterations);
    void run(unsigned threads);

    // Throws, naming the wait that began it, unless every granted iteration is done. With `until_dry`,
    // an input that has run out is the expected end.
    void require_finished(bool until_dry = false) const;
    // Throws in the same way unless the channel has ended all its transfers.
    void require_idle(const DdrChannel& channel) const;
    // Throws if data is left anywhere, which the next run would take for its own.
    void require_drained() const;

    InputPlio& input(const Node& plio) { return static_cast<InputPlio&>(*parts_[plio.id].actor); }
    OutputPlio& output(const Node& plio) { return static_cast<OutputPlio&>(*parts_[plio.id].actor); }
    DdrChannel& ddr(const Pin& port) { return *ends_[port.id].ddr; }
    // So far, by a PLIO or a GMIO.
    uint64_t bytes_sent_or_taken(const Node& io) const;
    // Where a copy goes of all that a shared buffer, one output of a kernel or (with -1) its object holds.
    Bytes*& recorder(const Node& node, int output);

  private:
    // What works at one end of a link.
    struct End {
        std::optional<Channel> channel;
        Reader* reader = nullptr;
        DdrChannel* ddr = nullptr;
    };

    // What works for a node. The kernels of a tile share one actor.
    struct Part {
        Actor* actor = nullptr;
        std::optional<Task> task;
    };

    template <class T, class... Args>
    T& add_actor(const Node& node, Args&&... arguments);
    void add_channel(const Pin& source);
    void add_cores(Design& design);
    void add_mover(const Node& node);
    void add_ddr_channel(const Pin& pin);
    void form_groups();
    Reader* reader_for(const Pin* pin, Actor& actor);
    Channel* channel_for(const Pin* pin, Actor& actor);

    std::vector<End> ends_;    // By the pins' ids.
    std::vector<Part> parts_;  // By the nodes' ids.
    std::vector<std::unique_ptr<Actor>> actors_;
    std::vector<Group> groups_;
};

}  // namespace twsim
