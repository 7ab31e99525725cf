// What a running kernel's parameters are made of, and the runtime calls behind them.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace adf {
namespace direction {
struct in {};
struct out {};
struct inout {};
}  // namespace direction
}  // namespace adf

namespace twsim {

// One kernel parameter at run time. Every ADF port type is a view of this.
struct Binding {
    char* at;           // A buffer's or parameter's first byte, or a stream's next.
    char* limit;        // A stream may move `at` this far without asking the runtime. A window's cursor.
    unsigned elements;  // Of a buffer, margin included.
    int port;           // Counts the kernel's inputs, then its outputs, then its inouts.
};

// These wait for the rest of the array when they must.
void read_stream(Binding& stream, void* to, size_t bytes);
void write_stream(Binding& stream, const void* from, size_t bytes);
void acquire(Binding& buffer);
void release(Binding& buffer);

// TLAST: marks the word just written, or tells whether the word just read had it.
void end_packet(Binding& stream);
bool ended_packet(Binding& stream);
uint32_t header_from_here(unsigned type, unsigned id);
unsigned packet_id(Binding& stream, unsigned index);

enum class Kind : unsigned char { buffer, stream, cascade, parameter };
enum class Side : unsigned char { in, out, inout };

// The running kernel's one stream or cascade in this direction, for intrinsics that name no port.
Binding& own_port(Kind kind, Side side);

struct Element {
    const char* name;
    unsigned bits;
};

// What a parameter's type says about its port.
struct Parameter {
    Kind kind;
    Side side;
    Element element;
    unsigned elements = 0;  // 0 leaves it to dimensions().
    unsigned margin = 0;
    bool asynchronous = false;
    bool circular = false;
    bool packets = false;
};

// Holds a pointer to any function or member function.
struct Entry {
    void* words[2];
};

// `bindings` are in the order of the signature.
using Invoker = void (*)(const Entry& entry, void* object, Binding* const* bindings);

struct Function {
    const Parameter* parameters;
    unsigned count;
    Invoker call;
    Entry entry;
};

}  // namespace twsim
