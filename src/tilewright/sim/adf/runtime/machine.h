#pragma once

#include <map>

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

    InputPlio& input(const Node& plio) { return static_cast<InputPlio&>(*actor_of_.at(&plio)); }
    OutputPlio& output(const Node& plio) { return static_cast<OutputPlio&>(*actor_of_.at(&plio)); }
    DdrChannel& ddr(const Pin& port) { return *ddr_channels_.at(&port); }
    // So far, by a PLIO or a GMIO.
    uint64_t bytes_sent_or_taken(const Node& io) const;
    // Where a copy goes of all that a shared buffer, one output of a kernel or (with -1) its object holds.
    Bytes*& recorder(const Node& node, int output);

  private:
    template <class T, class... Args>
    T& add_actor(const Node& node, Args&&... arguments);
    void add_channel(const Pin& source);
    void add_cores(Design& design);
    void add_mover(const Node& node);
    void add_ddr_channel(const Pin& pin);
    void form_groups();
    Reader* reader_for(const Pin* pin, Actor& actor);
    Channel* channel_for(const Pin* pin, Actor& actor);

    std::map<const Pin*, Channel> channels_;
    std::map<const Pin*, Reader*> readers_;
    std::map<const Node*, Task> tasks_;
    std::map<const Node*, Actor*> actor_of_;
    std::map<const Pin*, DdrChannel*> ddr_channels_;
    std::vector<std::unique_ptr<Actor>> actors_;
    std::deque<Group> groups_;
};

}  // namespace twsim
