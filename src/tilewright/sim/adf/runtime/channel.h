// Every link is a ring of bytes with one writer and a cursor for each reader.
//
// The writer's buffers and each reader's are only counted, as `room`. The stream between them has sent a
// byte once every reader has room for it, so a multicast goes at the pace of its slowest reader.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>

#include "actor.h"
#include "walk.h"

namespace twsim {

class Channel;

struct Span {
    char* at;
    size_t bytes;
};

class Reader {
  public:
    Reader(Channel& channel, const Pin& pin, size_t room) : channel(channel), pin(pin), room_(room) {}

    size_t available() const;
    // As much of what is available as lies in one piece.
    Span window() const;
    // Reading moves the cursor; only releasing gives the room back.
    void skip(size_t bytes) { taken_ += bytes; }
    void read(const Walk& walk, char* buffer);
    void release(size_t bytes, Wakes& wakes);

    // Until the next TLAST, if the writer has come so far.
    size_t left_in_packet() const { return packet_ends_.empty() ? SIZE_MAX : packet_ends_.front() - taken_; }
    // Whether the last byte read had TLAST. Earlier marks are forgotten.
    bool take_packet_end();

    size_t unread() const;
    Wait wait_for(size_t bytes) const;

    Channel& channel;
    const Pin& pin;
    Actor* actor = nullptr;

  private:
    friend class Channel;
    uint64_t limit() const { return released_.load(std::memory_order_acquire) + room_; }

    const size_t room_;
    alignas(64) std::atomic<uint64_t> released_ = 0;
    uint64_t taken_ = 0;
    Bytes scratch_;
    std::deque<uint64_t> packet_ends_;  // Unguarded: both ends of a packet link run in one group.
};

class Channel {
  public:
    // The writer writes `block` bytes at a time. With `exact`, a reader sees only what the stream has sent.
    Channel(const Pin& pin, size_t room, size_t block, bool exact)
        : pin(pin), room_(room), block_(block), exact_(exact) {}

    Reader& add_reader(const Pin& sink, size_t room) { return readers_.emplace_back(*this, sink, room); }
    void allocate();

    size_t space() const { return limit() + room_ - written(); }
    Span window() const;
    void publish(size_t bytes, Wakes& wakes);
    void write(const Walk& walk, const char* buffer, Wakes& wakes);

    // Puts TLAST on the last byte written.
    void end_packet();

    uint64_t written() const { return written_.load(std::memory_order_acquire); }
    uint64_t sent() const { return std::min(written(), limit()); }
    Wait wait_for_space() const;

    const Pin& pin;
    Actor* writer = nullptr;

  private:
    friend class Reader;
    const Reader& slowest() const;
    // How far the stream can send before some reader releases more.
    uint64_t limit() const;
    Span span(uint64_t position, size_t bytes) const;

    const size_t room_;
    const size_t block_;
    const bool exact_;
    std::deque<Reader> readers_;
    std::unique_ptr<char[]> storage_;
    char* ring_ = nullptr;
    size_t size_ = 0;
    alignas(64) std::atomic<uint64_t> written_ = 0;
};

}  // namespace twsim
