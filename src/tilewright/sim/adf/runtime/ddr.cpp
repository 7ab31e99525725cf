#include "ddr.h"

#include <cstring>

#include "fault.h"

namespace twsim {

DdrChannel::DdrChannel(const Pin& pin) : pin_(pin) {
    if (pin.node->role == Role::external_buffer) walk_.emplace(pin);
}

void DdrChannel::start(const char* address, size_t bytes) {
    if (walk_) bytes = walk_->volume();
    if (bytes) transfers_.push_back({const_cast<char*>(address), bytes});
}

size_t DdrChannel::unsent() const {
    size_t total = 0;
    for (const Transfer& transfer : transfers_) total += transfer.bytes;
    return total - done_;
}

size_t DdrChannel::move(Span stream) {
    if (transfers_.empty()) {
        if (input) received.insert(received.end(), stream.at, stream.at + stream.bytes);
        if (output) std::memset(stream.at, 0, stream.bytes);
        return stream.bytes;
    }
    const Transfer& transfer = transfers_.front();
    const size_t bytes = std::min(stream.bytes, transfer.bytes - done_);
    if (walk_) {
        walk_->move(cursor_, transfer.address, stream.at, bytes, output);
    } else {
        char* memory = transfer.address + done_;
        std::memcpy(output ? stream.at : memory, output ? memory : stream.at, bytes);
    }
    if ((done_ += bytes) == transfer.bytes) {
        transfers_.pop_front();
        done_ = 0;
        cursor_ = {};
    }
    return bytes;
}

bool DdrChannel::step(Wakes& wakes) {
    size_t moved = 0;
    while (pending() || free_running) {
        Span window = input ? input->window() : output->window();
        if (!window.bytes) break;
        size_t bytes = move(window);
        moved += bytes;
        if (input) input->skip(bytes);
        input ? input->release(bytes, wakes) : output->publish(bytes, wakes);
    }
    moved_ += moved;
    return moved;
}

Wait DdrChannel::waiting() const {
    if (pending() || free_running) return input ? input->wait_for(1) : output->wait_for_space();
    return {pin_.node->name, format("the host has started no transfer on %s after its first %llu bytes",
                                    pin_.label().c_str(), static_cast<unsigned long long>(moved_))};
}

}  // namespace twsim
