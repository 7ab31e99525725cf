// What the AIE API and the graph runtime know of each other.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef TILEWRIGHT_CHECKED
#define TILEWRIGHT_CHECKED 0
#endif

// Checked mode sees a kernel's scalar memory accesses through the compiler's thread-sanitizer hooks.
// Simulator code that a kernel calls opts out with this.
#define TW_UNTRACED __attribute__((no_sanitize("thread")))
#define TW_INLINE inline __attribute__((always_inline))

// Lane arithmetic: inlined for speed, or compiled once and hidden from the hooks.
#if TILEWRIGHT_CHECKED
#define TW_LANES inline __attribute__((noinline)) TW_UNTRACED
#else
#define TW_LANES TW_INLINE
#endif

namespace twsim {

// The control registers of the tile whose code this thread is running. Zero is the state after reset.
struct Modes {
    unsigned rounding;
    unsigned saturation;
};
inline thread_local Modes modes{};

// ---- Provided by the graph runtime ----

// Stops the simulation, naming the running kernel.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

// A place in one of the running kernel's buffers or run-time parameters.
struct Place {
    int parameter;  // Its number among the kernel's inputs, outputs and inouts, or -1 for any other memory.
    unsigned offset;
};

// Checked mode calls this for every access of a running kernel. It fails on an access out of bounds
// and on a read of memory that nothing has written.
Place locate(const void* address, size_t bytes, bool write);

// ---- Provided by the tracer ----

// A kernel's work in progress. The runtime makes one per kernel, and names the running one in `tracer`.
struct Tracer;
Tracer* make_tracer(unsigned kernel);
void free_tracer(Tracer* finished);
inline thread_local Tracer* tracer = nullptr;

// Bracket each call of the kernel's function, on the stack that it runs on.
void begin_firing();
void end_firing();

// Keep each firing's operations, until write_traces or drop_traces. Otherwise they are only checked.
void keep_traces();
void write_traces(const char* path);
void drop_traces();

// Operations that may wait for another part of the array.
enum class Sync : unsigned { cascade_read, cascade_write, stream_read, stream_write, acquire, release };

// A lock operation, or a stream access of a scalar.
void trace_sync(Sync sync, int parameter, unsigned bytes);

// A write to a control register.
// `borrowed` is either of the others, which AMD's library sets for a few instructions and then restores.
enum class Control : unsigned { rounding, saturation, borrowed };
void trace_mode(Control control, unsigned value);

}  // namespace twsim
