// Records what steers a kernel: its loops, its control registers, and its scalar arithmetic.
#include <string.h>

#include <algorithm>

#include "tracer.hpp"

namespace twsim {
namespace {

// A mark is an instruction without effect that carries 16 bits: a kind of arithmetic, and how much of it.
#if defined(__x86_64__)
constexpr unsigned mark_bytes = 7;

bool read_mark(const uint8* code, uint16& mark) {
    if (code[0] != 0x0f || code[1] != 0x1f || code[2] != 0x80 || code[5] != 0x1e || code[6] != 0x7e)
        return false;
    memcpy(&mark, code + 3, sizeof mark);
    return true;
}
#else
constexpr unsigned mark_bytes = 4;

bool read_mark(const uint8* code, uint16& mark) {
    uint32 word;
    memcpy(&word, code, sizeof word);
    mark = uint16(word >> 5);
    return (word & 0xffe0001f) == 0xd280001f;
}
#endif

Place counted(unsigned count) { return {-1, count}; }

Tracer* tracer_at(const void* site) {
    Tracer* t = firing_tracer();
    if (!t || !keeping) return nullptr;
    t->at(site);
    return t;
}

// Operations that no store or vector has taken up work on a running result, unless they only count passes.
void end_stretch(Tracer& t, bool is_pass) {
    unsigned& step = t.noted[t.noted[counter_kind] ? counter_kind : integer_kind];
    if (is_pass && step) --step;
    if (t.holds_data || (is_pass && t.parts_of.size() == t.pass_start)) {
        t.scalar_operand();
    } else {
        t.emit_addressing();
    }
    t.holds_data = false;
}

void emit_marker(Tracer& t, Op op, unsigned fields, unsigned fold_limit = 0) {
    // Its site must not depend on how many operations came before it.
    t.next_site |= 0xffff;
    t.emit(op, {}, File::none, fold_limit, counted(fields));
    t.pass_start = t.parts_of.size();
    t.repeated_site = 0;
}

}  // namespace

void Tracer::note_arithmetic(const void* return_address) {
    uint16 mark;
    for (auto* code = static_cast<const uint8*>(return_address); read_mark(code, mark); code += mark_bytes) {
        noted[(mark >> 12) % arithmetic_kinds] += mark & 0xfff;
        has_noted = true;
    }
}

Index Tracer::scalar_operand() {
    if (!has_noted) return latest_scalar;
    // Unless it works on data, a wide product is only the host's way to an address or to a quotient.
    if (!holds_data) noted[multiply_kind] += std::exchange(noted[wide_multiply_kind], 0);
    const uint64 site = next_site;
    for (unsigned kind = 0; kind < counter_kind; ++kind) {
        // A multiply takes two cycles.
        const unsigned count = kind == integer_kind    ? noted[kind] + 2 * noted[multiply_kind]
                               : kind == multiply_kind ? 0
                                                       : noted[kind];
        if (!count) continue;
        next_site = site + 0xf000 + kind;
        latest_scalar = kind == integer_kind
                            ? emit(Op::scalar, {latest_scalar}, File::none, 0, counted(count))
                            : emit(Op::routine, {latest_scalar}, File::none, 0, counted(kind << 16 | count));
    }
    next_site = site;
    std::fill_n(noted.begin(), branch_kind, 0);
    has_noted = false;
    return latest_scalar;
}

// Inside a loop the compiler selects between values, or moves the test out, unless the passes take different
// paths. Those are told from the passes themselves.
void Tracer::emit_branches() {
    const unsigned count = std::exchange(noted[branch_kind], 0);
    if (loop_depth) return;
    const uint64 site = std::exchange(next_site, next_site + 0xd000);
    for (unsigned n = 0; n < count; ++n) emit(Op::branch, {});
    next_site = site;
}

void Tracer::emit_addressing() {
    if (!has_noted) return;
    unsigned count = 0;
    for (unsigned kind : {integer_kind, multiply_kind, wide_multiply_kind, counter_kind})
        count += std::exchange(noted[kind], 0);
    scalar_operand();
    if (!count) return;
    const uint64 site = std::exchange(next_site, next_site + 0xe000);
    emit(Op::address, {holds_data ? latest_scalar : 0}, File::none, 0, counted(count));
    next_site = site;
}

void trace_loop(unsigned copies, unsigned least_passes, unsigned flags) noexcept {
    using aie::host::least;
    Tracer* t = tracer_at(__builtin_return_address(0));
    if (!t) return;
    end_stretch(*t, false);
    const unsigned fields = least(copies, 0x3ffu) << 14 | least(least_passes, 0xffu) << 6 | (flags & 0x3f);
    emit_marker(*t, Op::loop, fields, flags >> 16);
    ++t->loop_depth;
}

void trace_pass_end(bool is_counted) noexcept {
    Tracer* t = tracer_at(__builtin_return_address(0));
    if (!t) return;
    end_stretch(*t, true);
    emit_marker(*t, Op::pass_end, is_counted);
}

void trace_loop_end() noexcept {
    Tracer* t = tracer_at(__builtin_return_address(0));
    if (!t) return;
    emit_marker(*t, Op::loop_end, 0);
    --t->loop_depth;
}

void trace_repeat() noexcept {
    Tracer* t = tracer_at(__builtin_return_address(0));
    if (!t) return;
    // The jump that follows is the loop's own.
    t->noted[branch_kind] = 0;
    if (std::exchange(t->repeated_site, t->next_site) != t->next_site) return;
    t->scalar_operand();
    t->emit(Op::branch, {});
}

void trace_routine(Routine routine) {
    Tracer* t = tracer_at(__builtin_return_address(0));
    if (t)
        t->took_scalar(
            t->emit(Op::routine, {t->scalar_operand()}, File::none, 0, counted(unsigned(routine) << 16 | 1)));
}

void trace_barrier() {
    if (Tracer* t = tracer_at(__builtin_return_address(0))) t->emit(Op::barrier, {});
}

void trace_mode(Control control, unsigned value) {
    if (Tracer* t = tracer_at(__builtin_return_address(0))) t->emit_mode(control, value);
}

}  // namespace twsim
