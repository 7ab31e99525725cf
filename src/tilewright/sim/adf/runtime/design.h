// A graph as its constructor described it.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "adf/constraints.h"
#include "adf/graph.h"

namespace twsim {

using Bytes = std::vector<char>;

// Variables that the tiles of a program take turns in.
struct Globals {
    virtual void hand_to(const void* tile) = 0;
};

struct Wire {
    Pin* to;
    int fifo_depth = 0;
    adf::window_size written, read;
};

// A port of a node or, with no node, of a graph.
struct Pin {
    size_t id = 0;  // Its place in Design::pins, if it has a node.
    Node* node = nullptr;
    unsigned index = 0;
    Parameter type = {Kind::stream, Side::in, {"", 8}};
    int buffers = 2;
    int uses = 0;  // From async_repetition.
    std::vector<uint32_t> dimensions;
    adf::access_pattern access;
    adf::location_constraint place;
    adf::location_constraint channel;
    std::deque<Wire> wires;
    adf::port_base handle{this};

    // Set by Design::resolve: the links between nodes, with the graphs' ports looked through.
    std::vector<Wire> sinks;
    Pin* source = nullptr;

    // A run-time parameter's values on their way to or from the kernel.
    std::deque<Bytes> values;
    bool fresh = false;

    size_t bytes_of(size_t elements) const { return (elements * type.element.bits + 7) / 8; }
    size_t bytes() const { return bytes_of(type.elements); }
    // What crosses the link each time the buffer is used.
    size_t volume() const;
    // Whether it needs to know where the packets that it takes end.
    bool takes_packets() const;
    std::string label() const;
};

enum class Role { kernel, shared_buffer, plio, merge, gmio, external_buffer, split };

struct ArrayParameter {
    size_t bytes;
    adf::location_constraint place;
};

struct Node {
    size_t id;  // Its place in Design::nodes.
    Role role;
    std::string name;
    std::vector<Pin*> pins[3];  // By Side.
    int repetitions = 0;        // Until the graph sets it, or Design::resolve works it out.
    adf::location_constraint place;

    // A kernel's.
    Function function = {};
    std::vector<Pin*> arguments;
    std::unique_ptr<Factory> factory;
    std::string code;         // The name of the class or the function.
    std::string constructor;  // The instance of Construct that makes its object.
    size_t object_bytes = 0;
    std::deque<ArrayParameter> arrays;
    std::string source;
    std::vector<std::string> headers;
    double ratio = 0;
    int stack_bytes = 0;
    int heap_bytes = 0;
    adf::location_constraint stack;
    Globals* globals = nullptr;

    // A shared or an external buffer's.
    Element element = {};
    std::vector<uint32_t> shape;
    int buffers = 1;
    const char* address = nullptr;  // From setAddress.
    Bytes contents;                 // Of a read-only shared buffer.

    // A PLIO's.
    int bits = 0;
    double mhz = 0;
    std::string file;

    // A merge's.
    bool ordered = false;

    // A GMIO's.
    size_t burst_bytes = 0;
    size_t mb_per_s = 0;

    bool is_in_ddr() const { return role == Role::gmio || role == Role::external_buffer; }
    bool switches_packets() const { return role == Role::split || (role == Role::merge && !ordered); }
    size_t buffer_bytes() const;
    const std::vector<Pin*>& inputs() const { return pins[int(Side::in)]; }
    const std::vector<Pin*>& outputs() const { return pins[int(Side::out)]; }
    const std::vector<Pin*>& inouts() const { return pins[int(Side::inout)]; }
};

struct Design {
    std::deque<Node> nodes;
    std::deque<Pin> pins;
    adf::location_constraint place_of_graphs;

    // The design that graph constructors on this thread add to.
    static Design& current();
    static void make_current(Design* design);

    Node& add(Role role);
    Pin& add_pin(Node& node, Parameter type);
    const std::vector<Node*>& with_role(Role role);

    // Call once the constructor has run.
    void resolve();
    std::string to_json();

  private:
    std::vector<Node*> by_role_[int(Role::split) + 1];
    bool resolved_ = false;
};

// Gives each node with no repetition count the least that balances the volumes on its links.
void infer_repetitions(Design& design);

// Where a constraint puts things, with references to other constraints followed.
std::vector<adf::spot> spots_of(const adf::location_constraint& constraint);

// Whether it ties a buffer or a stack to the tile of this kernel, which has no location itself.
bool follows_kernel(const adf::location_constraint& constraint, const Node& kernel);

void check_locations(const Design& design);

// The kernel parameters that a graph's port stands for.
std::vector<Pin*> parameters_behind(Design& design, Pin& port);

void write_parameter(Pin& parameter, const void* values, size_t bytes);
void write_contents(Node& shared_buffer, const void* values, size_t bytes);

}  // namespace twsim
