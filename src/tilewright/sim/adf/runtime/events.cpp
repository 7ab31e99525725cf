// A project's own performance counters. They count words: nothing is timed while main() runs.
#include "adf/events.h"

#include <cstdio>
#include <utility>

#include "program.h"

using namespace twsim;

namespace {

constexpr unsigned counters_in_a_tile =
    2;  // UG1388, "Measuring Performance with AI Engine Run Time Event APIs".
constexpr uint64_t stream_word = 4;

struct Counter {
    const Node* io;
    adf::event::io_profiling_option option;
    uint64_t first_byte;
    uint64_t most_bytes;
    unsigned held;  // Of its tile's counters; 0 once it has stopped.
};

std::vector<Counter> counters;

uint64_t bytes_through(const Node& io) {
    Program::initialized().advance();
    return Program::initialized().machine.bytes_sent_or_taken(io);
}

// Only ports that the graph has placed are known to share a tile.
bool share_a_tile(const Node& first, const Node& second) {
    const auto ours = spots_of(first.place), theirs = spots_of(second.place);
    return &first == &second || (!ours.empty() && !theirs.empty() && ours[0].column == theirs[0].column);
}

adf::event::handle start_counter(const Node& io, adf::event::io_profiling_option option, uint32_t bytes) {
    const bool is_bounded = option == adf::event::io_stream_start_to_bytes_transferred_cycles;
    const unsigned wanted = is_bounded ? 2 : 1;
    unsigned used = wanted;
    for (const Counter& other : counters) used += share_a_tile(io, *other.io) ? other.held : 0;
    if (used > counters_in_a_tile) return adf::event::invalid_handle;
    counters.push_back({&io, option, bytes_through(io), is_bounded ? bytes : UINT64_MAX, wanted});
    return counters.size() - 1;
}

Counter& running_counter(adf::event::handle handle) {
    if (size_t(handle) >= counters.size() || !counters[handle].held)
        fail("main() uses the event handle %d, which is not running", handle);
    return counters[handle];
}

}  // namespace

namespace adf {

event::handle event::start_profiling(const io_base& io, io_profiling_option option, uint32_t bytes) {
    return option == io_stream_start_difference_cycles ? invalid_handle
                                                       : start_counter(io.node(), option, bytes);
}

event::handle event::start_profiling(const io_base& from, const io_base&, io_profiling_option option,
                                     uint32_t) {
    return option == io_stream_start_difference_cycles ? start_counter(from.node(), option, 0)
                                                       : invalid_handle;
}

long long event::read_profiling(handle handle) {
    const Counter& counter = running_counter(handle);
    static bool warned = false;
    if (counter.option != io_stream_running_event_count && !std::exchange(warned, true)) {
        std::fputs(
            "warning: event::read_profiling gives only a lower bound on cycles, one for each word; "
            "--profile gives the modelled timing\n",
            stderr);
    }
    if (counter.option == io_stream_start_difference_cycles) return 1;
    return std::min(bytes_through(*counter.io) - counter.first_byte, counter.most_bytes) / stream_word;
}

void event::stop_profiling(handle handle) { running_counter(handle).held = 0; }

}  // namespace adf
