// The performance counters of the interface tiles.
#pragma once

#include "graph.h"

namespace adf {

class event {
  public:
    using handle = int;
    static constexpr handle invalid_handle = -1;

    enum io_profiling_option {
        io_total_stream_running_to_idle_cycles,
        io_stream_start_to_bytes_transferred_cycles,
        io_stream_start_difference_cycles,
        io_stream_running_event_count
    };

    static handle start_profiling(const io_base& io, io_profiling_option option, uint32_t bytes = 0);
    static handle start_profiling(const io_base& from, const io_base& to, io_profiling_option option,
                                  uint32_t bytes = 0);
    static long long read_profiling(handle counter);
    static void stop_profiling(handle counter);
};

}  // namespace adf
