#include "packets.h"

#include <cstring>
#include <utility>

#include "fault.h"

namespace twsim {

constexpr size_t header_bytes = 4;
constexpr uint32_t id_mask = 31;

static bool is_dma(const Pin& pin) { return pin.type.kind == Kind::buffer; }

uint32_t packet_header(unsigned type, unsigned id, const Node& source) {
    const std::vector<adf::spot> spots = spots_of(source.place);
    const unsigned column = spots.empty() ? ~0u : spots[0].column, row = spots.empty() ? ~0u : spots[0].row;
    const uint32_t fields = (id & id_mask) | (type & 7) << 12 | (row & 31) << 16 | (column & 127) << 21;
    return fields | uint32_t(!__builtin_parity(fields)) << 31;
}

unsigned packet_id(const Pin& pin, unsigned index) {
    if (pin.source) return pin.source->node->role == Role::split ? pin.source->index : index;
    const Pin& sink = *pin.sinks[0].to;
    if (sink.node->role != Role::merge) return index;
    return sink.node->outputs()[0]->sinks[0].to->node->role == Role::split ? index : sink.index;
}

PacketSwitch::PacketSwitch(const Node& node) : node_(node) {
    for (const Pin* pin : node.inputs()) {
        if (pin->source->node->role == Role::gmio || (is_dma(*pin->source) && node.role == Role::split)) {
            throw Fault{"the simulator does not implement packets from " + pin->source->label(), node.name};
        }
    }
}

// Finds an input with a packet, and settles its header and its way.
bool PacketSwitch::open_packet(Wakes& wakes) {
    for (size_t tried = 0; inputs[from_]->available() < header_bytes; from_ = (from_ + 1) % inputs.size()) {
        if (tried++ == inputs.size()) return false;
    }
    Reader& input = *inputs[from_];
    const Pin& source = input.channel.pin;
    if (is_dma(source)) {
        header_ = packet_header(0, from_, *source.node);
    } else {
        std::memcpy(&header_, input.window().at, header_bytes);
        input.skip(header_bytes);
        input.release(header_bytes, wakes);
    }
    const unsigned way = node_.role == Role::split ? header_ & id_mask : 0;
    if (!__builtin_parity(header_) || way >= outputs.size()) {
        const char* why = __builtin_parity(header_) ? "names no output" : "does not have odd parity";
        throw Fault{format("the packet header %#x from %s %s", header_, source.label().c_str(), why),
                    node_.name};
    }
    to_ = outputs[way];
    header_left_ = is_dma(*to_->pin.sinks[0].to) ? 0 : header_bytes;
    passed_ = 0;
    return true;
}

size_t PacketSwitch::left_in_packet() const {
    const Reader& input = *inputs[from_];
    return is_dma(input.channel.pin) ? input.channel.pin.volume() - passed_ : input.left_in_packet();
}

bool PacketSwitch::pass_on(Wakes& wakes) {
    Reader& input = *inputs[from_];
    const Span to = to_->window();
    if (header_left_) {
        if (to.bytes < header_left_) return false;
        std::memcpy(to.at, &header_, header_left_);
        to_->publish(std::exchange(header_left_, 0), wakes);
    } else if (left_in_packet()) {
        const Span from = input.window();
        const size_t bytes = std::min({from.bytes, to.bytes, left_in_packet()});
        if (!bytes) return false;
        std::memcpy(to.at, from.at, bytes);
        input.skip(bytes);
        input.release(bytes, wakes);
        to_->publish(bytes, wakes);
        passed_ += bytes;
    }
    if (!left_in_packet()) {
        input.take_packet_end();
        std::exchange(to_, nullptr)->end_packet();
        from_ = (from_ + 1) % inputs.size();
    }
    return true;
}

bool PacketSwitch::step(Wakes& wakes) {
    bool progressed = false;
    while (to_ ? pass_on(wakes) : open_packet(wakes)) progressed = true;
    return progressed;
}

Wait PacketSwitch::waiting() const {
    return to_ && to_->space() < header_bytes ? to_->wait_for_space() : inputs[from_]->wait_for(header_bytes);
}

}  // namespace twsim
