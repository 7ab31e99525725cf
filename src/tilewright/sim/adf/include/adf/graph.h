// The nodes of a graph and the links between them. These are handles: the runtime keeps the graph itself.
#pragma once

#include <stdint.h>

#include <string>
#include <type_traits>
#include <vector>

#include "binding.h"

namespace twsim {

struct Node;
struct Pin;
struct Wire;
struct Design;

// Makes the object of a class kernel, once its tile is known.
struct Factory {
    virtual ~Factory() = default;
    virtual void* create() = 0;
    virtual void destroy(void* object) = 0;
};

void register_function(const Function& function);

}  // namespace twsim

namespace adf {

using input = direction::in;
using output = direction::out;
using inout = direction::inout;

enum return_code { ok = 0, user_error, aie_driver_error, xrt_error, internal_error, unsupported };

// One that stands alone, as a member of a graph, only forwards connections.
class port_base {
  public:
    port_base();
    explicit port_base(twsim::Pin* owner) : pin(owner) {}
    twsim::Pin* pin;
};

template <class Direction>
class port : public port_base {};

using input_port = port<input>;
using output_port = port<output>;
using inout_port = port<inout>;

port_base& port_of(twsim::Node* node, twsim::Side side, size_t index);
size_t port_count(twsim::Node* node, twsim::Side side);

template <class Direction, twsim::Side side>
struct port_list {
    port<Direction>& operator[](size_t index) const {
        return reinterpret_cast<port<Direction>&>(port_of(node, side, index));
    }
    size_t size() const { return port_count(node, side); }
    twsim::Node* node = nullptr;
};

class node_base {
  public:
    port_list<input, twsim::Side::in> in;
    port_list<output, twsim::Side::out> out;

    // Fails for a handle that create() never filled.
    twsim::Node& node() const;

  protected:
    void attach(twsim::Node& created) { in.node = out.node = &created; }
};

// An array that a kernel's constructor takes by reference.
struct array_parameter {
    twsim::Node* node;
    size_t index;
};

struct array_parameter_list {
    array_parameter operator[](size_t index) const { return {node, index}; }
    twsim::Node* node = nullptr;
};

class kernel : public node_base {
  public:
    kernel() = default;

    template <class Function>
    static kernel create(Function* function);

    template <class K, class... Args>
    static kernel create_object(Args... arguments);

    port_list<direction::inout, twsim::Side::inout> inout;
    array_parameter_list param;

  private:
    explicit kernel(const twsim::Function& function);
    kernel(void (*register_class)(), const char* mangled_constructor, size_t bytes,
           const std::vector<size_t>& array_bytes, twsim::Factory* factory);
};

// One with no inputs is read-only: the host gives it its contents, which stay.
class shared_buffer_base : public node_base {
  public:
    void set_contents(const void* values, size_t bytes) const;

  protected:
    void make(twsim::Element element, const std::vector<uint32_t>& shape, uint32_t inputs, uint32_t outputs);
};

template <class T>
class shared_buffer : public shared_buffer_base {
  public:
    static shared_buffer create(const std::vector<uint32_t>& shape, uint32_t inputs, uint32_t outputs);

    // A template, so that a list of one size is not ambiguous.
    template <class Size, class = std::enable_if_t<std::is_integral_v<Size>>>
    static shared_buffer create(Size size, uint32_t inputs, uint32_t outputs) {
        return create({uint32_t(size)}, inputs, outputs);
    }
};

enum plio_type { plio_32_bits = 32, plio_64_bits = 64, plio_128_bits = 128 };

// A PLIO or a GMIO.
class io_base : public node_base {};

class plio_base : public io_base {
  protected:
    void make(bool is_input, const std::string& name, plio_type width, const std::string& file, double mhz);
};

template <bool is_input>
class plio_port : public plio_base {
  public:
    static plio_port create(const std::string& name, plio_type width, const std::string& file = "",
                            double mhz = 0) {
        plio_port created;
        created.make(is_input, name, width, file, mhz);
        return created;
    }
    static plio_port create(const std::string& name, plio_type width, double mhz) {
        return create(name, width, "", mhz);
    }
    static plio_port create(plio_type width, const std::string& file, double mhz = 0) {
        return create("", width, file, mhz);
    }
};

using input_plio = plio_port<true>;
using output_plio = plio_port<false>;

enum class packet_node { ordered_merge, merge, split };

class packet_base : public node_base {
  protected:
    void make(packet_node kind, unsigned ways);
};

template <packet_node kind, unsigned Ways>
class packet_switch : public packet_base {
  public:
    static packet_switch create() {
        packet_switch created;
        created.make(kind, Ways);
        return created;
    }
};

template <unsigned Ways>
using pktorderedmerge = packet_switch<packet_node::ordered_merge, Ways>;
template <unsigned Ways>
using pktmerge = packet_switch<packet_node::merge, Ways>;
template <unsigned Ways>
using pktsplit = packet_switch<packet_node::split, Ways>;

// The kinds of connection. The ports' types already say which one is meant; a window adds its size.
struct stream {};
struct pktstream {};
struct cascade {};
struct parameter {
    template <class T>
    static parameter array(T&&) {
        static_assert(sizeof(T) == 0, "the simulator does not implement parameter::array");
        return {};
    }
};
template <unsigned Bytes, unsigned MarginBytes = 0>
struct window {};

struct window_size {
    unsigned bytes = 0;
    unsigned margin_bytes = 0;
};

template <class Connection>
inline constexpr window_size size_of_window;
template <unsigned Bytes, unsigned MarginBytes>
inline constexpr window_size size_of_window<window<Bytes, MarginBytes>>{Bytes, MarginBytes};

class connect_base {
  public:
    connect_base(const port_base& from, const port_base& to, window_size written, window_size read);
    twsim::Wire* wire;
};

template <class From = stream, class To = From>
class connect : public connect_base {
  public:
    connect(const port_base& from, const port_base& to)
        : connect_base(from, to, size_of_window<From>, size_of_window<To>) {}
};

// Nothing runs until wait(), end() or read() needs its result.
class graph {
  public:
    graph();

    return_code init();
    return_code run(int iterations = -1);
    return_code wait();
    return_code end();

    // The host has no cycles to count, so these run the graph as far as its input lasts.
    return_code wait(unsigned cycles);
    return_code end(unsigned cycles);
    return_code resume() { return ok; }

    template <class T>
    return_code update(const input_port& port, const T* values, size_t count) {
        return write_parameter(port, values, count * sizeof(T));
    }

    template <class T>
    return_code update(const shared_buffer_base& buffer, const T* values, size_t count) {
        buffer.set_contents(values, count * sizeof(T));
        return ok;
    }

    template <class T>
    return_code update(const input_port& port, T value) {
        if constexpr (std::is_arithmetic_v<T>) {
            return write_number(port, static_cast<long double>(value));
        } else {
            return write_parameter(port, &value, sizeof value);
        }
    }

    template <class T>
    return_code read(const inout_port& port, T* values, size_t count) {
        return read_parameter(port, values, count * sizeof(T));
    }

    template <class T>
    return_code read(const inout_port& port, T& value) {
        return read_parameter(port, &value, sizeof value);
    }

  private:
    return_code write_parameter(const port_base& port, const void* values, size_t bytes);
    return_code write_number(const port_base& port, long double value);
    return_code read_parameter(const port_base& port, void* values, size_t bytes);
};

}  // namespace adf
