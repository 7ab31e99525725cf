#pragma once

#include <cstdint>
#include <vector>

#include "design.h"

namespace twsim {

// A port's tilings, compiled to the block copies between its buffer and its stream.
class Walk {
  public:
    explicit Walk(const Pin& pin);

    size_t volume() const { return volume_; }
    bool is_plain() const { return plain_; }

    void gather(const char* buffer, char* stream) const;
    void scatter(const char* stream, char* buffer) const;

    // How far a pass has come, for one that goes piece by piece.
    struct Cursor {
        size_t run = 0;
        uint32_t block = 0;
        uint32_t byte = 0;
    };
    void move(Cursor& cursor, char* buffer, char* stream, size_t bytes, bool to_stream) const;

  private:
    static constexpr int32_t padding = -1;

    // `count` blocks of `bytes` each, `step` bytes apart in the buffer and side by side on the stream.
    struct Run {
        int32_t offset;
        uint32_t bytes;
        uint32_t count;
        int32_t step;
    };

    void add(const Pin& pin, const adf::tiling_parameters& tiling);
    void add_block(int64_t offset, size_t bytes);
    void close_block();

    std::vector<Run> runs_;
    Run open_ = {};
    size_t volume_;
    bool plain_;
};

}  // namespace twsim
