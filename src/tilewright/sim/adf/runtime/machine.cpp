#include "machine.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "adf/entry.h"
#include "packets.h"
#include "scheduler.h"

namespace twsim {
namespace {

constexpr size_t cascade_word = 64;
constexpr size_t cascade_fifo = 2 * cascade_word;  // At each end.
constexpr size_t stream_fifo = 32;                 // Eight words at each end; routes add more.
// Fast mode gives every link at least this, so that an actor does real work each time it has its turn.
// It is half of a tile's memory, and so holds any buffer that has two halves.
constexpr size_t fast_room = 32 << 10;

// An external buffer's DMA goes straight to DDR, and holds nothing.
bool is_buffered(const Pin& pin) { return pin.type.kind == Kind::buffer && !pin.node->is_in_ddr(); }

size_t room_of(const Pin& pin) {
    size_t room = pin.type.kind == Kind::cascade ? cascade_fifo : stream_fifo;
    if (is_buffered(pin)) {
        room = pin.volume() * (pin.node->role == Role::shared_buffer ? pin.node->buffers : pin.buffers);
    }
    return mode.checked ? room : std::max(room, fast_room);
}

bool reaches(const adf::spot& core, const adf::spot& memory) {
    int east = memory.column - core.column, north = memory.row - core.row;
    return (east == 0 && std::abs(north) <= 1) || (east == -1 && north == 0);
}

// Whether two kernels use one buffer with no DMA between them, by the same rule as the Python netlist.
bool shares_memory(const Pin& source) {
    const Pin& sink = *source.sinks[0].to;
    for (const Pin* pin : {&source, &sink}) {
        if (pin->node->role != Role::kernel || pin->type.kind != Kind::buffer) return false;
        if (!pin->access.tilings.empty()) return false;
    }
    if (source.sinks.size() > 1 || source.bytes() != sink.bytes()) return false;

    std::vector<adf::spot> written = spots_of(source.place), read = spots_of(sink.place);
    if (!written.empty() && !read.empty() && written != read) return false;
    if (follows_kernel(source.place, *source.node) && follows_kernel(sink.place, *sink.node)) return false;
    std::vector<adf::spot> writer = spots_of(source.node->place), reader = spots_of(sink.node->place);
    if (writer.empty() || reader.empty()) return true;
    auto common = [&](const adf::spot& home) { return reaches(writer[0], home) && reaches(reader[0], home); };
    const std::vector<adf::spot>& homes = written.empty() ? read : written;
    if (!homes.empty()) return std::all_of(homes.begin(), homes.end(), common);
    int column = writer[0].column, row = writer[0].row;
    return common(writer[0]) || common(adf::tile(column, row + 1)) || common(adf::tile(column, row - 1)) ||
           common(adf::tile(column - 1, row));
}

// The kernels in order of creation, except that each comes after those that feed it.
void order_after_feeders(Node& node, Bytes& seen, std::vector<Node*>& order) {
    if (std::exchange(seen[node.id], true)) return;
    for (const Pin* pin : node.inputs()) {
        if (pin->source) order_after_feeders(*pin->source->node, seen, order);
    }
    if (node.role == Role::kernel) order.push_back(&node);
}

void require_connected(const Pin& pin) {
    if (pin.type.kind == Kind::parameter) return;
    if (!pin.source && pin.sinks.empty()) throw Fault{pin.label() + " is not connected", pin.node->name};
    for (const Wire& wire : pin.sinks) {
        if (wire.to->source != &pin) throw Fault{wire.to->label() + " has two sources", wire.to->node->name};
        if (wire.to->type.kind == Kind::parameter ||
            (pin.type.kind == Kind::cascade) != (wire.to->type.kind == Kind::cascade)) {
            throw Fault{pin.label() + " cannot be connected to " + wire.to->label(), pin.node->name};
        }
    }
    if (pin.type.kind == Kind::buffer && !pin.volume()) {
        throw Fault{pin.label() + " has no size: it needs dimensions()", pin.node->name};
    }
    if (pin.node->repetitions < 1 || pin.node->buffers < 1) {
        throw Fault{"its repetition count and its number of buffers must be at least 1", pin.node->name};
    }
}

// Why an actor cannot go on: the waits that lead from it to a cause, or into a circle.
struct Stall {
    explicit Stall(const Actor& first) : path{&first}, waits{first.waiting()} {
        while (waits.back().on && std::find(path.begin(), path.end(), waits.back().on) == path.end()) {
            path.push_back(waits.back().on);
            waits.push_back(path.back()->waiting());
        }
    }

    bool ends_at_edge() const { return !waits.back().on && path.back()->is_edge(); }

    Fault fault() const {
        if (!waits.back().on) {
            const Wait& starved = waits[waits.size() > 1 ? waits.size() - 2 : 0];
            std::string cause = waits.size() > 1 ? starved.why + ", but " : "";
            return {"the graph stalls: " + cause + waits.back().why, starved.node};
        }
        size_t start = std::find(path.begin(), path.end(), waits.back().on) - path.begin();
        std::string cycle;
        for (size_t index = start; index < waits.size(); ++index)
            cycle += (index > start ? "; " : "") + waits[index].why;
        return {"deadlock: " + cycle, waits[start].node};
    }

    std::vector<const Actor*> path;
    std::vector<Wait> waits;
};

}  // namespace

Machine::Machine(Design& design) : ends_(design.pins.size()), parts_(design.nodes.size()) {
    design.resolve();
    for (const Pin& pin : design.pins) {
        if (pin.node) require_connected(pin);
    }
    for (const Pin& pin : design.pins) {
        if (!pin.sinks.empty()) add_channel(pin);
    }
    add_cores(design);
    for (const Node& node : design.nodes) add_mover(node);
    form_groups();
}

void Machine::add_channel(const Pin& source) {
    bool shared = mode.checked && shares_memory(source);
    size_t block = is_buffered(source) ? source.volume() : cascade_word;
    Channel& channel =
        ends_[source.id].channel.emplace(source, shared ? 0 : room_of(source), block, mode.checked);
    for (const Wire& wire : source.sinks) {
        size_t room =
            shared ? std::min(room_of(source), room_of(*wire.to)) : room_of(*wire.to) + 4 * wire.fifo_depth;
        // Nothing behind an output PLIO ever stalls it.
        if (wire.to->node->role == Role::plio) room = std::max(room, fast_room);
        ends_[wire.to->id].reader = &channel.add_reader(*wire.to, room);
    }
    channel.allocate();
}

template <class T, class... Args>
T& Machine::add_actor(const Node& node, Args&&... arguments) {
    Actor* actor = parts_[node.id].actor = new T(arguments...);
    return static_cast<T&>(*actors_.emplace_back(actor));
}

Reader* Machine::reader_for(const Pin* pin, Actor& actor) {
    ends_[pin->id].reader->actor = &actor;
    return ends_[pin->id].reader;
}

Channel* Machine::channel_for(const Pin* pin, Actor& actor) {
    ends_[pin->id].channel->writer = &actor;
    return &*ends_[pin->id].channel;
}

void Machine::add_cores(Design& design) {
    Bytes seen(design.nodes.size());
    std::vector<Node*> order;
    unsigned index = 0;
    for (Node* kernel : design.with_role(Role::kernel)) {
        parts_[kernel->id].task.emplace(*kernel, index++);
        order_after_feeders(*kernel, seen, order);
    }
    // The tile of each kernel so far. One with no location has a core of its own.
    std::vector<adf::spot> tiles;
    for (Node* kernel : order) {
        std::vector<adf::spot> spots = spots_of(kernel->place);
        const adf::spot tile =
            spots.empty() ? adf::tile(-1, tiles.size()) : adf::tile(spots[0].column, spots[0].row);
        const size_t first = std::find(tiles.begin(), tiles.end(), tile) - tiles.begin();
        Core* core = first < tiles.size() ? static_cast<Core*>(parts_[order[first]->id].actor)
                                          : &add_actor<Core>(*kernel);
        tiles.push_back(tile);
        parts_[kernel->id].actor = core;
        Task& task = *parts_[kernel->id].task;
        for (Port& port : task.ports) {
            if (port.pin->type.kind == Kind::parameter) continue;
            if (port.pin->type.side == Side::in) port.reader = reader_for(port.pin, *core);
            if (port.pin->type.side == Side::out) port.channel = channel_for(port.pin, *core);
        }
        core->add(task);
    }
}

void Machine::add_mover(const Node& node) {
    if (node.role == Role::shared_buffer) {
        auto& buffer = add_actor<SharedBuffer>(node, node);
        for (const Pin* pin : node.inputs()) buffer.inputs.push_back(reader_for(pin, buffer));
        for (const Pin* pin : node.outputs()) buffer.outputs.push_back(channel_for(pin, buffer));
    } else if (node.switches_packets()) {
        auto& packets = add_actor<PacketSwitch>(node, node);
        for (const Pin* pin : node.inputs()) packets.inputs.push_back(reader_for(pin, packets));
        for (const Pin* pin : node.outputs()) packets.outputs.push_back(channel_for(pin, packets));
    } else if (node.role == Role::merge) {
        auto& merge = add_actor<Merge>(node, node);
        for (const Pin* pin : node.inputs()) merge.inputs.push_back(reader_for(pin, merge));
        merge.output = channel_for(node.outputs()[0], merge);
    } else if (node.role == Role::plio && node.inputs().empty()) {
        auto& plio = add_actor<InputPlio>(node);
        plio.output = channel_for(node.outputs()[0], plio);
    } else if (node.role == Role::plio) {
        auto& plio = add_actor<OutputPlio>(node);
        plio.input = reader_for(node.inputs()[0], plio);
    } else if (node.is_in_ddr()) {
        for (const Pin* pin : node.inputs()) add_ddr_channel(*pin);
        for (const Pin* pin : node.outputs()) add_ddr_channel(*pin);
    }
}

void Machine::add_ddr_channel(const Pin& pin) {
    auto& channel = add_actor<DdrChannel>(*pin.node, pin);
    ends_[pin.id].ddr = &channel;
    if (pin.type.side == Side::in) channel.input = reader_for(&pin, channel);
    if (pin.type.side == Side::out) channel.output = channel_for(&pin, channel);
}

// Partial sums are the heaviest traffic, so a cascade chain stays in one thread's cache.
void Machine::form_groups() {
    groups_ = std::vector<Group>(actors_.size());
    for (size_t index = 0; index < actors_.size(); ++index) {
        actors_[index]->group = &groups_[index];
        groups_[index].actors.push_back(actors_[index].get());
    }
    for (const End& end : ends_) {
        const Reader* reader = end.reader;
        if (!reader) continue;
        Group *kept = reader->channel.writer->group, *joined = reader->actor->group;
        if ((reader->pin.type.kind != Kind::cascade && !reader->pin.takes_packets()) || kept == joined)
            continue;
        for (Actor* actor : joined->actors) {
            actor->group = kept;
            kept->actors.push_back(actor);
        }
        joined->actors.clear();
    }
}

void Machine::grant(uint64_t iterations) {
    for (const auto& actor : actors_) actor->grant(iterations);
}

void Machine::run(unsigned threads) { run_until_still(groups_, mode.checked ? 1 : threads); }

void Machine::require_finished(bool until_dry) const {
    // Only cores count iterations, so a graph without any moves what it is given.
    until_dry |= std::none_of(actors_.begin(), actors_.end(),
                              [](const auto& each) { return dynamic_cast<const Core*>(each.get()); });
    for (const auto& first : actors_) {
        if (first->finished()) continue;
        Stall stall(*first);
        // The host waits for the cores alone, and may fetch what a shared buffer holds afterwards.
        const auto* last = dynamic_cast<const DdrChannel*>(stall.path.back());
        bool awaits_host = last && last->input && !dynamic_cast<const Core*>(first.get());
        if (!stall.ends_at_edge() || !(until_dry || awaits_host)) throw stall.fault();
    }
}

void Machine::require_idle(const DdrChannel& channel) const {
    if (channel.pending()) throw Stall(channel).fault();
}

void Machine::require_drained() const {
    for (const End& end : ends_) {
        const Reader* reader = end.reader;
        if (size_t left = reader ? reader->unread() + reader->channel.writer->unsent() : 0) {
            throw Fault{format("%s leaves %zu bytes from %s unread", reader->pin.label().c_str(), left,
                               reader->channel.pin.label().c_str()),
                        reader->pin.node->name};
        }
    }
}

uint64_t Machine::bytes_sent_or_taken(const Node& io) const {
    if (io.inputs().empty()) return ends_[io.outputs()[0]->id].channel->sent();
    const Reader& reader = *ends_[io.inputs()[0]->id].reader;
    return reader.channel.written() - reader.unread();
}

Bytes*& Machine::recorder(const Node& node, int output) {
    if (node.role == Role::shared_buffer) return static_cast<SharedBuffer*>(parts_[node.id].actor)->record;
    if (node.role == Role::kernel && output < 0) return parts_[node.id].task->record;
    if (node.role != Role::kernel || size_t(output) >= node.outputs().size()) {
        throw Fault{"only a shared buffer or a kernel's output can be recorded", node.name};
    }
    return parts_[node.id].task->ports[node.inputs().size() + output].record;
}

}  // namespace twsim
