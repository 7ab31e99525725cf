#include "movers.h"

#include <cstring>

#include "adf/entry.h"
#include "core.h"
#include "fault.h"

namespace twsim {

SharedBuffer::SharedBuffer(const Node& node) : node_(node) {
    if (node.outputs().empty()) throw Fault{"a shared buffer needs an output", node.name};
    for (const Pin* pin : node.inputs()) writes_.emplace_back(*pin);
    for (const Pin* pin : node.outputs()) reads_.emplace_back(*pin);
    memory_.resize(node.inputs().empty() ? 0 : node.buffer_bytes());
    fill_fresh(memory_.data(), memory_.size());
}

bool SharedBuffer::can_fill() const {
    for (size_t port = 0; port < inputs.size(); ++port) {
        if (inputs[port]->available() < writes_[port].volume()) return false;
    }
    for (size_t port = 0; port < outputs.size(); ++port) {
        if (outputs[port]->space() < reads_[port].volume()) return false;
    }
    return !finished() && !contents().empty();
}

// The outputs are all gathered at once, but on the device a buffer stays taken until the last is sent.
const Channel* SharedBuffer::still_reading() const {
    for (size_t port = 0; mode.checked && port < outputs.size(); ++port) {
        if (outputs[port]->sent() < (emptied_ + 1) * reads_[port].volume()) return outputs[port];
    }
    return nullptr;
}

bool SharedBuffer::step(Wakes& wakes) {
    uint64_t before = filled_ + emptied_;
    for (;;) {
        for (; emptied_ < filled_ && !still_reading(); ++emptied_) {
            for (size_t port = 0; port < inputs.size(); ++port)
                inputs[port]->release(writes_[port].volume(), wakes);
        }
        if (!can_fill()) return filled_ + emptied_ != before;
        for (size_t port = 0; port < inputs.size(); ++port) inputs[port]->read(writes_[port], memory_.data());
        if (record) record->insert(record->end(), contents().begin(), contents().end());
        for (size_t port = 0; port < outputs.size(); ++port)
            outputs[port]->write(reads_[port], contents().data(), wakes);
        ++filled_;
    }
}

Wait SharedBuffer::waiting() const {
    if (finished()) return {node_.name, node_.name + " has finished all its repetitions"};
    if (contents().empty()) return {node_.name, "the read-only buffer " + node_.name + " is never written"};
    if (filled_ - emptied_ >= uint64_t(node_.buffers)) return still_reading()->wait_for_space();
    for (size_t port = 0; port < inputs.size(); ++port) {
        if (inputs[port]->available() < writes_[port].volume())
            return inputs[port]->wait_for(writes_[port].volume());
    }
    size_t port = 0;
    while (port + 1 < outputs.size() && outputs[port]->space() >= reads_[port].volume()) ++port;
    return outputs[port]->wait_for_space();
}

void InputPlio::feed(const char* data, size_t bytes, bool endless) {
    next_ = data;
    left_ = given_ = bytes;
    endless_ = endless;
}

bool InputPlio::step(Wakes& wakes) {
    bool progressed = false;
    for (Span window; (left_ || endless_) && (window = output->window()).bytes; progressed = true) {
        if (!left_ && !packet_ends.empty()) {
            feed(next_ - given_, given_, true);
            packet_ = 0;
        }
        if (left_) {
            const bool in_packet = packet_ < packet_ends.size();
            const size_t until_end = in_packet ? packet_ends[packet_] - (given_ - left_) : left_;
            window.bytes = std::min(window.bytes, until_end);
            std::memcpy(window.at, next_, window.bytes);
            next_ += window.bytes;
            left_ -= window.bytes;
            output->publish(window.bytes, wakes);
            if (in_packet && window.bytes == until_end) output->end_packet(), ++packet_;
        } else {
            std::memset(window.at, 0, window.bytes);
            output->publish(window.bytes, wakes);
        }
    }
    return progressed;
}

Wait InputPlio::waiting() const {
    const std::string& name = output->pin.node->name;
    if (left_ || endless_) return output->wait_for_space();
    return {name, format("the input %s has run out after %zu bytes", name.c_str(), given_)};
}

bool OutputPlio::step(Wakes& wakes) {
    for (bool progressed = false;; progressed = true) {
        if (input->take_packet_end()) packet_ends.push_back(taken_);
        const Span window = input->window();
        const size_t bytes = std::min(window.bytes, input->left_in_packet());
        if (!bytes) return progressed;
        received.insert(received.end(), window.at, window.at + bytes);
        input->skip(bytes);
        input->release(bytes, wakes);
        taken_ += bytes;
    }
}

Merge::Merge(const Node& node) {
    for (const Pin* pin : node.inputs()) {
        if (pin->source->type.kind != Kind::buffer) {
            throw Fault{"the simulator implements an ordered merge only of buffers", node.name};
        }
        packets_.push_back(pin->source->volume());
    }
}

bool Merge::step(Wakes& wakes) {
    for (bool progressed = false;; progressed = true) {
        Span from = inputs[turn_]->window(), to = output->window();
        size_t bytes = std::min({from.bytes, to.bytes, packets_[turn_] - passed_});
        if (!bytes) return progressed;
        std::memcpy(to.at, from.at, bytes);
        inputs[turn_]->skip(bytes);
        inputs[turn_]->release(bytes, wakes);
        output->publish(bytes, wakes);
        passed_ += bytes;
        if (passed_ == packets_[turn_]) {
            passed_ = 0;
            turn_ = (turn_ + 1) % inputs.size();
        }
    }
}

Wait Merge::waiting() const {
    return output->space() ? inputs[turn_]->wait_for(1) : output->wait_for_space();
}

}  // namespace twsim
