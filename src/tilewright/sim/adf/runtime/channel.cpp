#include "channel.h"

#include <algorithm>
#include <cstring>

#include "fault.h"

namespace twsim {

constexpr size_t cache_line = 64;

static void wake(const Actor* from, const Actor* actor, Wakes& wakes) {
    // A group goes on by itself for as long as any of its actors does.
    if (actor->group != from->group) wakes.push_back(actor->group);
}

size_t Reader::unread() const { return channel.written() - taken_; }

size_t Reader::available() const { return (channel.exact_ ? channel.sent() : channel.written()) - taken_; }

Span Reader::window() const { return channel.span(taken_, available()); }

void Reader::read(const Walk& walk, char* buffer) {
    Span first = channel.span(taken_, walk.volume());
    if (first.bytes < walk.volume()) {
        scratch_.resize(walk.volume());
        std::memcpy(scratch_.data(), first.at, first.bytes);
        std::memcpy(scratch_.data() + first.bytes, channel.ring_, walk.volume() - first.bytes);
        first.at = scratch_.data();
    }
    walk.scatter(first.at, buffer);
    taken_ += walk.volume();
}

void Reader::release(size_t bytes, Wakes& wakes) {
    released_.store(released_.load(std::memory_order_relaxed) + bytes, std::memory_order_release);
    wake(actor, channel.writer, wakes);
    if (channel.exact_) {
        for (const Reader& other : channel.readers_) wake(actor, other.actor, wakes);
    }
}

bool Reader::take_packet_end() {
    bool is_here = false;
    for (; !packet_ends_.empty() && packet_ends_.front() <= taken_; packet_ends_.pop_front())
        is_here = packet_ends_.front() == taken_;
    return is_here;
}

Wait Reader::wait_for(size_t bytes) const {
    const Reader& slowest = channel.slowest();
    std::string waits = format("%s waits for %s", pin.label().c_str(), channel.pin.label().c_str());
    if (&slowest != this && slowest.limit() < taken_ + bytes) {
        return {pin.node->name, waits + ", whose multicast is held up by " + slowest.pin.label(),
                slowest.actor};
    }
    return {pin.node->name, waits, channel.writer};
}

void Channel::allocate() {
    size_t widest = 0;
    for (const Reader& reader : readers_) widest = std::max(widest, reader.room_);
    // A whole number of blocks, so that the writer's never wrap.
    size_ = (room_ + widest + block_ - 1) / block_ * block_;
    storage_.reset(new char[size_ + cache_line]);
    ring_ = storage_.get() + -reinterpret_cast<uintptr_t>(storage_.get()) % cache_line;
}

const Reader& Channel::slowest() const {
    const Reader* slowest = nullptr;
    uint64_t least = UINT64_MAX;
    for (const Reader& reader : readers_) {
        if (uint64_t limit = reader.limit(); limit < least) {
            least = limit;
            slowest = &reader;
        }
    }
    return *slowest;
}

uint64_t Channel::limit() const {
    uint64_t least = UINT64_MAX;
    for (const Reader& reader : readers_) least = std::min(least, reader.limit());
    return least;
}

Span Channel::span(uint64_t position, size_t bytes) const {
    size_t offset = position % size_;
    return {ring_ + offset, std::min(bytes, size_ - offset)};
}

Span Channel::window() const { return span(written(), space()); }

void Channel::publish(size_t bytes, Wakes& wakes) {
    written_.store(written() + bytes, std::memory_order_release);
    for (const Reader& reader : readers_) wake(writer, reader.actor, wakes);
}

void Channel::write(const Walk& walk, const char* buffer, Wakes& wakes) {
    walk.gather(buffer, span(written(), walk.volume()).at);
    publish(walk.volume(), wakes);
}

void Channel::end_packet() {
    for (Reader& reader : readers_) {
        if (reader.pin.takes_packets()) reader.packet_ends_.push_back(written());
    }
}

Wait Channel::wait_for_space() const {
    const Reader& reader = slowest();
    return {pin.node->name, pin.label() + " waits for room in " + reader.pin.label(), reader.actor};
}

}  // namespace twsim
