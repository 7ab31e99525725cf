// The calls that a graph's constructor makes.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdlib>

#include "adf/global_memory.h"
#include "design.h"
#include "fault.h"

using twsim::Design;
using twsim::fail;
using twsim::Kind;
using twsim::Node;
using twsim::Pin;
using twsim::Role;
using twsim::Side;

static thread_local twsim::Function registered;

void twsim::register_function(const Function& function) { registered = function; }

static std::string demangled(const char* symbol) {
    char* text = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    std::string name = text ? text : symbol;
    std::free(text);
    return name;
}

// The function's name where the program has its symbols; otherwise only something that tells it apart.
static std::string function_name(void* address) {
    Dl_info info;
    if (address && dladdr(address, &info) && info.dli_sname && info.dli_saddr == address) {
        std::string name = demangled(info.dli_sname);
        size_t start = name.find("void ") == 0 ? 5 : 0;
        return name.substr(start, name.find('(') - start);
    }
    unsigned first = 0;
    for (const Node* earlier : Design::current().with_role(Role::kernel)) {
        if (earlier->function.entry.words[0] == address) break;
        ++first;
    }
    return twsim::format("kernel#%u", first);
}

static std::string first_template_argument(const std::string& type) {
    size_t start = type.find('<') + 1, end = start;
    for (int depth = 0; end < type.size(); ++end) {
        depth += (type[end] == '<' || type[end] == '(') - (type[end] == '>' || type[end] == ')');
        if (depth < 0 || (depth == 0 && type[end] == ',')) break;
    }
    return type.substr(start, type.find_last_not_of(' ', end - 1) + 1 - start);
}

static Node& add_kernel(const twsim::Function& function, const std::string& code) {
    Design& design = Design::current();
    Node& node = design.add(Role::kernel);
    node.function = function;
    node.code = code;
    for (unsigned index = 0; index < function.count; ++index) {
        twsim::Parameter type = function.parameters[index];
        type.asynchronous |= type.side == Side::inout;
        node.arguments.push_back(&design.add_pin(node, type));
    }
    return node;
}

static Node& add_buffer(Role role, twsim::Element element, const std::vector<uint32_t>& shape,
                        uint32_t inputs, uint32_t outputs) {
    Design& design = Design::current();
    Node& node = design.add(role);
    node.element = element;
    node.shape = shape;
    double elements = 1;
    for (uint32_t extent : shape) elements *= extent;
    if (elements * std::max(element.bits, 8u) / 8 > INT32_MAX)
        fail("the simulator does not implement buffers of 2 GB or more");
    for (uint32_t port = 0; port < inputs + outputs; ++port) {
        design.add_pin(node,
                       {Kind::buffer, port < inputs ? Side::in : Side::out, element, unsigned(elements)});
    }
    return node;
}

static Node& add_io(Role role, bool is_input, const std::string& name) {
    Design& design = Design::current();
    for (const Node& other : design.nodes) {
        if (!name.empty() && other.name == name) fail("two PLIOs or GMIOs are called %s", name.c_str());
    }
    Node& node = design.add(role);
    node.name = name;
    design.add_pin(node, {Kind::stream, is_input ? Side::out : Side::in, {"", 8}});
    return node;
}

static Pin& pin_of_a_node(const adf::port_base& port, const char* constraint) {
    if (!port.pin->node) fail("the simulator does not implement %s() on a graph's own port", constraint);
    return *port.pin;
}

static adf::access_pattern& access_of(const adf::port_base& port, Side side, const char* constraint) {
    Pin& pin = pin_of_a_node(port, constraint);
    if (pin.type.side != side || pin.type.kind != Kind::buffer) {
        fail("the simulator implements %s() only on a buffer's %s", constraint,
             side == Side::in ? "input" : "output");
    }
    return pin.access;
}

namespace adf {

port_base::port_base() : pin(&Design::current().pins.emplace_back()) {}

size_t port_count(Node* node, Side side) { return node ? node->pins[int(side)].size() : 0; }

port_base& port_of(Node* node, Side side, size_t index) {
    if (!node) fail("the graph uses a port of a node before create() has made it");
    if (index >= port_count(node, side)) {
        fail("the graph uses %s %zu of %s, which has %zu", side == Side::in ? "input" : "output", index,
             node->code.empty() ? "a node" : node->code.c_str(), port_count(node, side));
    }
    return node->pins[int(side)][index]->handle;
}

Node& node_base::node() const {
    if (!in.node) fail("the graph constrains a node before create() has made it");
    return *in.node;
}

kernel::kernel(const twsim::Function& function) {
    attach(add_kernel(function, function_name(function.entry.words[0])));
    inout.node = &node();
}

kernel::kernel(void (*register_class)(), const char* mangled_constructor, size_t bytes,
               const std::vector<size_t>& array_bytes, twsim::Factory* factory) {
    std::unique_ptr<twsim::Factory> owned(factory);
    std::string constructor = demangled(mangled_constructor);
    std::string code = first_template_argument(constructor);
    registered = {};
    register_class();
    if (!registered.call) fail("%s::registerKernelClass() registers no function", code.c_str());
    attach(add_kernel(registered, code));
    inout.node = param.node = &node();
    for (size_t each : array_bytes) node().arrays.emplace_back().bytes = each;
    node().constructor = constructor;
    node().object_bytes = bytes;
    node().factory = std::move(owned);
}

void shared_buffer_base::make(twsim::Element element, const std::vector<uint32_t>& shape, uint32_t inputs,
                              uint32_t outputs) {
    attach(add_buffer(Role::shared_buffer, element, shape, inputs, outputs));
}

void shared_buffer_base::set_contents(const void* values, size_t bytes) const {
    twsim::write_contents(node(), values, bytes);
}

void external_buffer_base::make(twsim::Element element, const std::vector<uint32_t>& shape, uint32_t inputs,
                                uint32_t outputs) {
    attach(add_buffer(Role::external_buffer, element, shape, inputs, outputs));
    node().repetitions = 1;
}

void plio_base::make(bool is_input, const std::string& name, plio_type width, const std::string& file,
                     double mhz) {
    attach(add_io(Role::plio, is_input, name));
    node().bits = width;
    node().file = file;
    node().mhz = mhz;
}

void GMIO::make(bool is_input, const std::string& name, size_t burst_bytes, size_t mb_per_s) {
    attach(add_io(Role::gmio, is_input, name));
    node().burst_bytes = burst_bytes;
    node().mb_per_s = mb_per_s;
}

void packet_base::make(packet_node kind, unsigned ways) {
    Design& design = Design::current();
    attach(design.add(kind == packet_node::split ? Role::split : Role::merge));
    node().ordered = kind == packet_node::ordered_merge;
    const unsigned inputs = kind == packet_node::split ? 1 : ways;
    for (unsigned port = 0; port <= ways; ++port) {
        design.add_pin(node(), {Kind::stream, port < inputs ? Side::in : Side::out, {"", 8}});
    }
}

connect_base::connect_base(const port_base& from, const port_base& to, window_size written, window_size read)
    : wire(&from.pin->wires.emplace_back(twsim::Wire{to.pin, 0, written, read})) {}

std::string& source(const kernel& k) { return k.node().source; }
std::vector<std::string>& headers(const kernel& k) { return k.node().headers; }
double& runtime_ratio(const kernel& k) { return k.node().ratio; }
int& stack_size(const kernel& k) { return k.node().stack_bytes; }
int& heap_size(const kernel& k) { return k.node().heap_bytes; }
int& repetition_count(const kernel& k) { return k.node().repetitions; }
int& repetition_count(const shared_buffer_base& buffer) { return buffer.node().repetitions; }
int& async_repetition(const port_base& port) {
    Pin& pin = pin_of_a_node(port, "async_repetition");
    if (pin.type.kind != Kind::buffer || !pin.type.asynchronous)
        fail("async_repetition() needs an asynchronous buffer port");
    return pin.uses;
}
int& num_buffers(const shared_buffer_base& buffer) { return buffer.node().buffers; }
int& fifo_depth(const connect_base& connection) { return connection.wire->fifo_depth; }
std::vector<uint32_t>& dimensions(const port_base& port) {
    return pin_of_a_node(port, "dimensions").dimensions;
}
void single_buffer(const port_base& port) { pin_of_a_node(port, "single_buffer").buffers = 1; }

void set_asynchronous(const port_base& port, bool asynchronous) {
    pin_of_a_node(port, asynchronous ? "async" : "sync").type.asynchronous = asynchronous;
}

tiling_parameters::~tiling_parameters() = default;

access_pattern::access_pattern(const std::vector<access_pattern>& sequence) {
    for (const access_pattern& part : sequence) {
        tilings.insert(tilings.end(), part.tilings.begin(), part.tilings.end());
    }
}

access_pattern::access_pattern(std::initializer_list<access_pattern> sequence)
    : access_pattern(std::vector<access_pattern>(sequence)) {}
access_pattern::access_pattern(const access_pattern&) = default;
access_pattern& access_pattern::operator=(const access_pattern&) = default;
access_pattern::~access_pattern() = default;

access_pattern tiling(const std::vector<tiling_parameters>& sequence) {
    access_pattern pattern;
    pattern.tilings = sequence;
    for (tiling_parameters& each : pattern.tilings) {
        if (each.packet_port_id != -1) fail("the simulator does not implement packet_port_id in a tiling");
        if (each.phase != 0) fail("the simulator does not implement phase in a tiling");
        for (int32_t offset : each.boundary_offset) {
            if (offset) fail("the simulator does not implement boundary_offset in a tiling");
        }
        size_t rank = each.buffer_dimension.size();
        if (each.tiling_dimension.empty()) each.tiling_dimension = each.buffer_dimension;
        while (each.offset.size() > rank && each.offset.back() == 0) each.offset.pop_back();
        if (each.offset.empty()) each.offset.resize(rank);
    }
    return pattern;
}

access_pattern tiling(const tiling_parameters& parameters) {
    return tiling(std::vector<tiling_parameters>(1, parameters));
}

access_pattern tiling(std::initializer_list<tiling_parameters> sequence) {
    return tiling(std::vector<tiling_parameters>(sequence));
}

access_pattern& read_access(const port_base& port) { return access_of(port, Side::out, "read_access"); }
access_pattern& write_access(const port_base& port) { return access_of(port, Side::in, "write_access"); }

void location_constraint::operator=(const spot& place) { *this = std::vector<spot>(1, place); }
void location_constraint::operator=(std::initializer_list<spot> places) { *this = std::vector<spot>(places); }

void location_constraint::operator=(const std::vector<spot>& places) {
    std::vector<spot> definite;
    for (const spot& place : places) {
        if (place.kind != spot::anywhere) definite.push_back(place);
    }
    if (definite.empty()) return;
    reassigned |= !spots.empty() && spots != definite;
    spots = definite;
}

location_constraint& place_of(const node_base& node) { return node.node().place; }
location_constraint& place_of(const port_base& port) { return pin_of_a_node(port, "location").place; }
location_constraint& place_of(const graph&) { return Design::current().place_of_graphs; }
location_constraint& place_of(const array_parameter& array) {
    if (!array.node || array.index >= array.node->arrays.size())
        fail("the graph uses param[%zu] of a kernel whose constructor takes fewer arrays", array.index);
    return array.node->arrays[array.index].place;
}
location_constraint& stack_of(const kernel& k) { return k.node().stack; }
location_constraint& channel_of(const port_base& port) { return pin_of_a_node(port, "location").channel; }

}  // namespace adf
