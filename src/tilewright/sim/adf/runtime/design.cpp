#include "design.h"

#include "fault.h"

namespace twsim {

static thread_local Design* current_design = nullptr;
constexpr int deepest_nesting = 256;

Design& Design::current() {
    // A program's graph is a global, so it is built before anything could choose a design for it.
    if (!current_design) current_design = new Design;
    return *current_design;
}

void Design::make_current(Design* design) { current_design = design; }

size_t Pin::volume() const {
    if (access.tilings.empty()) return bytes();
    size_t total = 0;
    for (const adf::tiling_parameters& tiling : access.tilings) {
        size_t elements = tiling.repetition;
        for (uint32_t extent : tiling.tiling_dimension) elements *= extent;
        for (const adf::traversing_parameters& loop : tiling.tile_traversal) elements *= loop.wrap;
        total += elements;
    }
    return bytes_of(total);
}

bool Pin::takes_packets() const {
    if (!source) return false;
    const bool from_packets = source->type.packets || source->node->switches_packets();
    return type.packets || node->switches_packets() || (node->role == Role::plio && from_packets);
}

std::string Pin::label() const {
    static const char* const sides[] = {"in", "out", "inout"};
    return format("%s.%s[%u]", node->name.c_str(), sides[int(type.side)], index);
}

size_t Node::buffer_bytes() const {
    size_t bits = element.bits;
    for (uint32_t extent : shape) bits *= extent;
    return (bits + 7) / 8;
}

Node& Design::add(Role role) {
    Node& node = nodes.emplace_back();
    node.id = nodes.size() - 1;
    node.role = role;
    by_role_[int(role)].push_back(&node);
    return node;
}

Pin& Design::add_pin(Node& node, Parameter type) {
    Pin& pin = pins.emplace_back();
    pin.id = pins.size() - 1;
    pin.node = &node;
    pin.type = type;
    pin.index = node.pins[int(type.side)].size();
    node.pins[int(type.side)].push_back(&pin);
    return pin;
}

const std::vector<Node*>& Design::with_role(Role role) { return by_role_[int(role)]; }

// `path` holds what the wires so far have said.
static void follow(const Pin& from, const Wire& path, std::vector<Wire>& sinks, int depth = 0) {
    if (depth > deepest_nesting) fail("the graph's ports are connected in a circle");
    for (const Wire& wire : from.wires) {
        const Wire longer = {wire.to, path.fifo_depth + wire.fifo_depth,
                             path.written.bytes ? path.written : wire.written,
                             wire.read.bytes ? wire.read : path.read};
        if (wire.to->node) {
            sinks.push_back(longer);
        } else {
            follow(*wire.to, longer, sinks, depth + 1);
        }
    }
}

static void size_window(Pin& pin, adf::window_size size) {
    if (!size.bytes || pin.node->role != Role::kernel || pin.type.kind != Kind::buffer) return;
    pin.dimensions = {size.bytes * 8 / pin.type.element.bits};
    if (size.margin_bytes && pin.type.side == Side::in)
        pin.type.margin = size.margin_bytes * 8 / pin.type.element.bits;
}

static void link(Pin& pin) {
    follow(pin, {}, pin.sinks);
    for (const Wire& wire : pin.sinks) {
        if (pin.type.side == Side::in || wire.to->type.side != Side::in) {
            fail("%s is connected to %s, but a connection goes from an output to an input",
                 pin.label().c_str(), wire.to->label().c_str());
        }
        if (pin.type.side == Side::inout) {
            fail("the simulator does not implement run-time parameters between kernels, as from %s",
                 pin.label().c_str());
        }
        wire.to->source = &pin;
        size_window(pin, wire.written);
        size_window(*wire.to, wire.read);
    }
}

// A buffer with no size of its own takes that of the other end.
static void inherit_size(Pin& pin) {
    if (pin.node->role != Role::kernel || pin.type.kind != Kind::buffer || pin.type.elements) return;
    const Pin* other = pin.sinks.empty() ? pin.source : pin.sinks[0].to;
    if (other && other->type.kind == Kind::buffer) {
        size_t per_iteration =
            other->volume() * 8 / pin.type.element.bits * std::max(other->node->repetitions, 1);
        pin.type.elements = per_iteration / std::max(pin.node->repetitions, 1);
    }
}

static void name_nodes(Design& design) {
    static const char* const roles[] = {"kernel", "shared_buffer",   "plio", "merge",
                                        "gmio",   "external_buffer", "split"};
    unsigned counts[std::size(roles)] = {};
    for (Node& node : design.nodes) {
        unsigned index = counts[int(node.role)]++;
        if (!node.name.empty()) continue;
        std::string stem = node.code.substr(0, node.code.find_first_of("<(#"));
        node.name = format("%s#%u", stem.empty() ? roles[int(node.role)] : stem.c_str(), index);
    }
}

void Design::resolve() {
    if (resolved_) return;
    resolved_ = true;
    name_nodes(*this);
    check_locations(*this);
    for (Pin& pin : pins) {
        if (pin.node) link(pin);
    }
    for (Pin& pin : pins) {
        if (pin.dimensions.empty() || pin.type.kind != Kind::buffer) continue;
        unsigned elements = 1;
        for (uint32_t extent : pin.dimensions) elements *= extent;
        if (pin.type.elements && pin.type.elements != elements) {
            fail("dimensions() gives %s %u elements, but its type has %u", pin.label().c_str(), elements,
                 pin.type.elements);
        }
        pin.type.elements = elements;
    }
    for (Pin& pin : pins) {
        if (pin.node) inherit_size(pin);
    }
    infer_repetitions(*this);
}

std::vector<Pin*> parameters_behind(Design& design, Pin& port) {
    if (port.node) return {&port};
    std::vector<Wire> wires;
    follow(port, {}, wires);
    std::vector<Pin*> found;
    for (const Wire& wire : wires) found.push_back(wire.to);
    if (!found.empty()) return found;

    // An inout is wired the other way, from the kernel to the graph's port.
    std::vector<const Pin*> reached = {&port};
    for (size_t next = 0; next < reached.size() && next < deepest_nesting; ++next) {
        for (Pin& pin : design.pins) {
            for (const Wire& wire : pin.wires) {
                if (wire.to != reached[next]) continue;
                if (pin.node) return {&pin};
                reached.push_back(&pin);
            }
        }
    }
    fail("the graph's port is not connected to a kernel");
}

void write_parameter(Pin& parameter, const void* values, size_t bytes) {
    if (parameter.type.kind != Kind::parameter)
        fail("%s is not a run-time parameter", parameter.label().c_str());
    if (bytes != parameter.bytes()) {
        fail("%s holds %zu bytes, and is updated with %zu", parameter.label().c_str(), parameter.bytes(),
             bytes);
    }
    if (parameter.type.asynchronous) parameter.values.clear();
    const char* first = static_cast<const char*>(values);
    parameter.values.emplace_back(first, first + bytes);
    parameter.fresh = true;
}

void write_contents(Node& buffer, const void* values, size_t bytes) {
    if (!buffer.inputs().empty()) {
        throw Fault{"only a shared buffer with no inputs can be given its contents", buffer.name};
    }
    if (bytes != buffer.buffer_bytes()) {
        throw Fault{format("a shared buffer of %zu bytes is given %zu", buffer.buffer_bytes(), bytes),
                    buffer.name};
    }
    const char* first = static_cast<const char*>(values);
    buffer.contents.assign(first, first + bytes);
}

}  // namespace twsim
