// Checked mode's record of the instructions that one kernel executes.
#pragma once

#include <array>
#include <initializer_list>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

// The tracer is compiled once for every device and mode; none of its code depends on these.
#ifndef __AIE_ARCH__
#define __AIE_ARCH__ 20
#endif
#include <aie_api/host/trace.hpp>

namespace twsim {

// The number of an instruction in its firing, from 1. Zero stands for a value that is ready from the start.
using Index = uint32;

// The instructions that one instruction waits for.
class Inputs {
  public:
    Inputs(std::initializer_list<Index> indices = {}) {
        for (Index index : indices) add(index);
    }

    void add(Index index) {
        for (Index known : *this) {
            if (known == index) return;
        }
        if (index && count_ < capacity) indices_[count_++] = index;
    }

    void add(const Inputs& more) {
        for (Index index : more) add(index);
    }

    const Index* begin() const { return indices_; }
    const Index* end() const { return indices_ + count_; }
    unsigned size() const { return count_; }

  private:
    static constexpr unsigned capacity = 15;
    Index indices_[capacity];
    unsigned count_ = 0;
};

inline constexpr Place elsewhere{-1, 0};

// In the order of `Arithmetic` in hardware/aie/timing/trace.py. Those not named are library routines.
inline constexpr unsigned integer_kind = 0, multiply_kind = 1, wide_multiply_kind = 8, counter_kind = 10;
inline constexpr unsigned branch_kind = 11, arithmetic_kinds = 12;

struct Tracer {
    explicit Tracer(unsigned kernel) : kernel(kernel) {}

    // Appends an instruction whose result takes `parts` x 256 bits of `file`.
    Index emit(Op op, const Inputs& inputs, File file = File::none, unsigned parts = 0,
               Place place = elsewhere);

    void emit_mode(Control control, unsigned value) {
        emit(Op::mode, {}, File::none, 0, {-1, unsigned(control) << 8 | value});
    }

    // Sets the place of the instruction that starts at this word, and returns where the next one starts.
    unsigned relocate(unsigned word, Place place);

    // Starts an API call that was made from this address.
    void at(const void* address) {
        next_site = mix(context(), uint64(address)) << 16;
        if (noted[branch_kind]) emit_branches();
        note_arithmetic(address);
    }

    // Reads what instrument/arithmetic.py left after a call: the scalar operations on the way to it.
    void note_arithmetic(const void* return_address);
    // Emits the operations noted so far, and gives the scalar that they end in.
    Index scalar_operand();
    // Emits the branches on data that followed the call before.
    void emit_branches();
    // The same before an access to memory. Unless they work on data, they only compute its address.
    void emit_addressing();
    void took_scalar(Index scalar) {
        latest_scalar = scalar;
        holds_data = true;
    }

    bool is_on_stack(const void* address) const {
        return address >= __builtin_frame_address(0) && address < stack_top + stack_slack;
    }

    uint64 context() const { return calls.empty() ? 0 : calls.back(); }
    Value value_of(Index index) const { return value_mark | uint64(firing & 0xffff) << 32 | index; }
    Index index_of(Value value) const;

    static uint64 mix(uint64 a, uint64 b) {
        const uint64 product = (a ^ b) * 0x9e3779b97f4a7c15;
        return (product ^ product >> 29) + b;
    }

    static constexpr uint64 value_mark = uint64(0x7e1e) << 48;
    static constexpr unsigned header_words = 3;
    static constexpr size_t stack_slack = 4096, shadowed_stack = 1 << 20, least_vector_bytes = 16;

    const unsigned kernel;
    unsigned firing = 0;
    bool is_firing = false;
    const char* stack_top = nullptr;

    // Each instruction is three words and its inputs; write_traces gives the format.
    std::vector<uint32> words;
    std::vector<uint8> parts_of;
    std::vector<Op> op_of;

    // The firing's matrix and sliding products.
    uint32 macs = 0;
    double cycles_at_peak = 0;
    // `Feature` in hardware/aie/timing/trace.py.
    static constexpr uint32 has_windows = 1, has_float32 = 2;
    uint32 features = 0;
    bool is_after_matrix = false;

    // An instruction's site tells which instruction of the program it is an execution of. It depends on the
    // calls that led there, because the vendor's compiler inlines those.
    std::vector<uint64> calls;
    uint64 next_site = 0;
    std::unordered_map<uint64, uint32> site_numbers;
    struct RecentSite {
        uint64 site;
        uint32 number;
    };
    std::array<RecentSite, 512> recent_sites{};

    // The values of the vectors on the stack, and of the last few that were read from elsewhere.
    std::unique_ptr<Value[]> shadow{new Value[shadowed_stack / least_vector_bytes]};
    Value borrowed[8][32];
    unsigned borrowings = 0;

    // Scalar operations are counted but not followed, so each waits for the latest scalar made from data.
    std::array<unsigned, arithmetic_kinds> noted{};
    bool has_noted = false;
    Index latest_scalar = 0;
    // Whether this pass of the loop has taken a scalar from memory or from a vector, and where it began.
    bool holds_data = false;
    size_t pass_start = 0;
    uint64 repeated_site = 0;
    unsigned loop_depth = 0;

    // What each scalar load last read. Reading that again is invariant, and the compiler moves it out of its
    // loop.
    struct Reading {
        const void* address;
        Index store, load;
    };
    std::unordered_map<uint64, Reading> readings;

    // Results that the vendor's compiler would compute once.
    std::unordered_map<uint64, Index> known;
    std::unordered_map<uint64, std::array<Index, 3>> splits;
    std::unordered_set<Index> constants;

    // The numbers of the addresses that vectors were loaded from, outside the ports.
    std::unordered_map<uintptr_t, unsigned> addresses;

    // The latest store to each 32 bytes.
    std::unordered_map<uintptr_t, Index> stores;
    uintptr_t lowest_stored = UINTPTR_MAX, highest_stored = 0;

    // Which of the distinct traces each firing left.
    std::vector<uint32> history;
};

// Whether instructions are being kept, and not only checked.
extern bool keeping;

// The running kernel's tracer, if it is inside a firing.
inline Tracer* firing_tracer() { return tracer && tracer->is_firing ? tracer : nullptr; }

inline constexpr unsigned part_bytes = 32;

}  // namespace twsim
