#include "core.h"

#include <cstdio>
#include <cstring>
#include <utility>

#include "adf/entry.h"
#include "packets.h"

namespace twsim {

constexpr size_t buffer_alignment = 64;
constexpr size_t slot_gap = 64 << 10;
constexpr size_t tolerated_bytes = 256;  // Two vectors of 1024 bits, as in AMD's Radio-ML tutorial.

static thread_local Core* running = nullptr;

// In fast mode, inputs that each firing replaces whole take turns in a few buffers, which so stay in the
// host's cache. A core ends a firing on the thread that began it.
static thread_local std::vector<Bytes> spare_buffers;

void fill_fresh(char* memory, size_t bytes) {
    if (!mode.checked) return void(std::memset(memory, 0, bytes));
    for (size_t index = 0; index < bytes; ++index) memory[index] = index % 2 ? '\x7f' : '\xa5';
}

static size_t aligned(size_t bytes) {
    return (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
}

static char* aligned(char* address) {
    return address + -reinterpret_cast<uintptr_t>(address) % buffer_alignment;
}

static char* borrow_buffer(Port& port) {
    if (!spare_buffers.empty()) {
        port.borrowed = std::move(spare_buffers.back());
        spare_buffers.pop_back();
    }
    port.borrowed.resize(std::max(port.borrowed.size(), buffer_alignment + port.size + tolerated_bytes));
    return aligned(port.borrowed.data());
}

static bool is_fifo(const Port& port) {
    return port.pin->type.kind == Kind::stream || port.pin->type.kind == Kind::cascade;
}

static void prepare(Port& port, Pin& pin) {
    port.pin = &pin;
    port.elements = pin.type.elements + pin.type.margin;
    if (is_fifo(port)) return;
    port.size = pin.bytes_of(port.elements);
    port.half_count = 1;
    if (pin.type.kind == Kind::parameter) {
        port.held = pin.fresh = true;
        return;
    }
    port.walk.emplace(pin);
    // What a kernel leaves in a half is there two firings later. An input that is wholly replaced needs one.
    bool replaced = pin.type.side == Side::in && port.walk->is_plain();
    port.half_count = replaced ? 1 : pin.buffers;
    port.borrows = replaced && !mode.checked && !pin.type.margin && !pin.type.asynchronous;
    port.half = port.half_count - 1;
}

Task::Task(Node& kernel, unsigned index) : node(&kernel), ports(kernel.arguments.size()) {
    arguments.resize(ports.size());
    size_t total = buffer_alignment, largest = 0;
    for (size_t position = 0; position < ports.size(); ++position) {
        Pin& pin = *kernel.arguments[position];
        size_t number = pin.index;
        for (int side = 0; side < int(pin.type.side); ++side) number += kernel.pins[side].size();
        Port& port = ports[number];
        port.port = number;
        prepare(port, pin);
        arguments[position] = &port;
        may_wait |= is_fifo(port) || (pin.type.kind == Kind::buffer && pin.type.asynchronous);
        total += aligned(port.size) * port.half_count;
        largest = std::max(largest, port.size);
    }

    if (mode.checked) {
        while ((size_t(1) << slot_shift) < largest + 2 * slot_gap) ++slot_shift;
        slots.emplace((2 * ports.size() + 1) << slot_shift);
        tracer = {mode.make_tracer(index), mode.free_tracer};
    } else {
        memory.resize(total);
    }
    char* next = aligned(memory.data());
    for (Port& port : ports) {
        for (unsigned half = 0; half < port.half_count; ++half) {
            if (mode.checked) {
                port.halves[half] = slots->begin() + (size_t(2 * port.port + half) << slot_shift) + slot_gap;
                fill_fresh(port.halves[half] + port.size, tolerated_bytes);
                // What a tiling leaves out of an input is only poisoned: kernels compute on such padding.
                port.written[half].assign(port.size, port.pin->type.side != Side::out);
            } else {
                port.halves[half] = next;
                next += aligned(port.size);
            }
            // The first margin and an inout begin as zeros, as fresh pages and vectors do.
            if (port.pin->type.kind == Kind::buffer && !port.pin->type.margin)
                fill_fresh(port.halves[half], port.size);
        }
        port.at = port.halves[port.half];
    }
}

Task::~Task() {
    if (object) node->factory->destroy(object);
}

void Core::add(Task& task) {
    tasks_.push_back(&task);
    if (task.may_wait && !fiber_) {
        auto fire = [](void* self) {
            Core& core = *static_cast<Core*>(self);
            core.call();
            core.fiber_->suspend();
        };
        fiber_.emplace(fire, this);
    }
    if (task.node->factory) {
        if (task.node->globals) task.node->globals->hand_to(this);
        // The modes that a constructor sets are those of the kernel's tile.
        modes = modes_;
        task.object = task.node->factory->create();
        modes_ = modes;
    }
}

bool Core::is_ready(const Port& port) const {
    if (port.pin->type.kind == Kind::parameter)
        return port.pin->type.side == Side::inout || !port.pin->values.empty();
    size_t needed = port.walk ? port.walk->volume() : 1;
    return (port.reader ? port.reader->available() : port.channel->space()) >= needed;
}

static bool is_taken_for_each_firing(const Port& port) {
    const Parameter& type = port.pin->type;
    return type.kind == Kind::parameter || (type.kind == Kind::buffer && !type.asynchronous);
}

const Port* Core::first_unready() const {
    if (firing_) return is_ready(*awaited_) ? nullptr : awaited_;
    for (const Port& port : task().ports) {
        if (is_taken_for_each_firing(port) && !is_ready(port)) return &port;
    }
    return nullptr;
}

bool Core::step(Wakes& wakes) {
    wakes_ = &wakes;
    bool progressed = false;
    while (!finished() && !first_unready()) {
        progressed = true;
        if (!firing_) begin_firing();
        run_kernel();
        if (!firing_) end_firing();
    }
    return progressed;
}

void Core::begin_firing() {
    firing_ = true;
    for (Port& port : task().ports) {
        if (!is_taken_for_each_firing(port)) continue;
        Pin& pin = *port.pin;
        if (pin.type.kind == Kind::buffer) {
            take_buffer(port);
        } else if (pin.type.side == Side::in && (pin.fresh || !pin.type.asynchronous)) {
            std::memcpy(port.at, pin.values.front().data(), port.size);
            pin.fresh = false;
            if (!pin.type.asynchronous) pin.values.pop_front();
        }
    }
}

// The compiler takes the tracer's hooks never to throw, so a fault leaves the kernel by a jump.
void Core::call() {
    try {
        if (!_setjmp(escape_)) {
            const Function& function = task().node->function;
            if (mode.checked) mode.begin_firing();
            function.call(function.entry, task().object, task().arguments.data());
            if (mode.checked) mode.end_firing();
        }
    } catch (std::exception& error) {
        fault_ = Fault{error.what(), task().node->name};
    }
    firing_ = false;
}

void Core::abandon(std::string& why) {
    fault_ = Fault{std::move(why), task().node->name};
    _longjmp(escape_, 1);
}

void Core::run_kernel() {
    if (task().node->globals) task().node->globals->hand_to(this);
    running = this;
    modes = modes_;
    tracer = task().tracer.get();
    if (task().may_wait) {
        fiber_->resume();
    } else {
        call();
    }
    tracer = nullptr;
    modes_ = modes;
    running = nullptr;
    if (fault_) throw *fault_;
    for (Port& port : task().ports) {
        if (is_fifo(port)) commit(port);
    }
}

void Core::end_firing() {
    if (Bytes* record = task().record) {
        const char* object = static_cast<const char*>(task().object);
        record->insert(record->end(), object, object + task().node->object_bytes);
    }
    for (Port& port : task().ports) {
        Pin& pin = *port.pin;
        if (pin.type.kind == Kind::buffer && !pin.type.asynchronous) give_buffer(port);
        if (pin.type.side == Side::inout) {
            if (pin.type.asynchronous) pin.values.clear();
            pin.values.emplace_back(port.at, port.at + port.size);
        }
    }
    if (++repetition_ < task().node->repetitions) return;
    repetition_ = 0;
    if (++turn_ < tasks_.size()) return;
    turn_ = 0;
    ++iterations_;
}

void Core::take_buffer(Port& port) {
    const char* previous = port.at;
    port.half = (port.half + 1) % port.half_count;
    port.at = port.limit = port.borrows ? borrow_buffer(port) : port.halves[port.half];
    port.held = true;
    if (!port.reader) return;
    size_t margin = port.size - port.pin->bytes();
    if (margin) std::memmove(port.at, previous + port.size - margin, margin);
    port.reader->read(*port.walk, port.at + margin);
}

void Core::give_buffer(Port& port) {
    port.held = false;
    if (port.borrows) spare_buffers.push_back(std::move(port.borrowed));
    if (port.reader) return port.reader->release(port.walk->volume(), *wakes_);
    if (port.record) port.record->insert(port.record->end(), port.at, port.at + port.size);
    port.channel->write(*port.walk, port.at, *wakes_);
}

void Core::wait_for(const Port& port) {
    awaited_ = &port;
    while (!is_ready(port)) fiber_->suspend();
    tracer = nullptr;  // Until the runtime returns to the kernel.
}

void Core::acquire(Port& port) {
    if (port.held) fail("it acquires %s, which it already holds", port.pin->label().c_str());
    wait_for(port);
    take_buffer(port);
}

void Core::release(Port& port) {
    if (!port.held) fail("it releases %s, which it does not hold", port.pin->label().c_str());
    give_buffer(port);
}

void Core::commit(Port& port) {
    size_t bytes = port.at - port.uncommitted;
    if (!bytes) return;
    if (port.reader) {
        port.reader->skip(bytes);
        port.reader->release(bytes, *wakes_);
    } else {
        if (port.record) port.record->insert(port.record->end(), port.uncommitted, port.at);
        port.channel->publish(bytes, *wakes_);
    }
    port.uncommitted = port.at;
}

void Core::move_stream(Port& port, char* data, size_t bytes) {
    while (bytes) {
        commit(port);
        wait_for(port);
        Span window = port.reader ? port.reader->window() : port.channel->window();
        size_t part = std::min(bytes, window.bytes);
        std::memcpy(port.reader ? data : window.at, port.reader ? window.at : data, part);
        port.uncommitted = window.at;
        port.at = window.at + part;
        port.limit = window.at + window.bytes;
        data += part;
        bytes -= part;
    }
}

Port& Core::own_port(Kind kind, Side side) {
    for (Port& port : task().ports) {
        if (port.pin->type.kind == kind && port.pin->type.side == side) return port;
    }
    fail("it uses an %s %s, and its signature has none", side == Side::in ? "input" : "output",
         kind == Kind::cascade ? "cascade" : "stream");
}

Place Core::locate(const char* address, size_t bytes, bool write) {
    Task& kernel = task();
    size_t distance =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(kernel.slots->begin());
    size_t slot = distance >> kernel.slot_shift;
    if (slot >= 2 * kernel.ports.size()) return {-1, 0};

    Port& port = kernel.ports[slot / 2];
    const char* verb = write ? "writes" : "reads";
    if (!port.held) fail("it %s %s without holding its lock", verb, port.pin->label().c_str());
    ptrdiff_t offset = address - port.at;
    if (offset < 0 || offset + bytes > port.size) {
        const bool is_near = offset >= 0 && offset + bytes <= port.size + tolerated_bytes;
        if (tolerate_reads_past_end && is_near && !write && port.pin->type.side == Side::in) {
            if (!std::exchange(port.read_past_end, true))
                std::fprintf(stderr, "warning: a load goes past the end of %s\n", port.pin->label().c_str());
            return {port.port, unsigned(offset)};
        }
        fail("it %s %zu bytes at offset %td of %s, which has %zu", verb, bytes, offset,
             port.pin->label().c_str(), port.size);
    }
    char* written = port.written[port.half].data() + offset;
    if (write) {
        std::memset(written, 1, bytes);
    } else if (!std::memchr(written, 1, bytes)) {
        fail("it reads %zu bytes at offset %td of %s, which nothing has written", bytes, offset,
             port.pin->label().c_str());
    }
    return {port.port, unsigned(offset)};
}

Wait Core::waiting() const {
    const Port* port = finished() ? nullptr : first_unready();
    if (!port) return {task().node->name, task().node->name + " has finished all its firings"};
    if (port->pin->type.kind == Kind::parameter) {
        const char* reason =
            port->pin->type.asynchronous ? "is never written" : "needs an update for each firing";
        return {task().node->name,
                format("the run-time parameter %s %s", port->pin->label().c_str(), reason)};
    }
    if (port->channel) return port->channel->wait_for_space();
    return port->reader->wait_for(port->walk ? port->walk->volume() : 1);
}

// Keeps the tracer from taking the runtime's own copies for the kernel's.
class Untraced {
  public:
    Untraced() : saved_(tracer) { tracer = nullptr; }
    ~Untraced() { tracer = saved_; }

  private:
    Tracer* saved_;
};

void read_stream(Binding& stream, void* to, size_t bytes) {
    Untraced untraced;
    running->move_stream(static_cast<Port&>(stream), static_cast<char*>(to), bytes);
}

void write_stream(Binding& stream, const void* from, size_t bytes) {
    read_stream(stream, const_cast<void*>(from), bytes);
}

void end_packet(Binding& stream) {
    Untraced untraced;
    running->commit(static_cast<Port&>(stream));
    static_cast<Port&>(stream).channel->end_packet();
}

bool ended_packet(Binding& stream) {
    Untraced untraced;
    running->commit(static_cast<Port&>(stream));
    return static_cast<Port&>(stream).reader->take_packet_end();
}

uint32_t header_from_here(unsigned type, unsigned id) {
    Untraced untraced;
    return packet_header(type, id, running->kernel());
}

unsigned packet_id(Binding& stream, unsigned index) {
    return packet_id(*static_cast<Port&>(stream).pin, index);
}

void acquire(Binding& buffer) {
    Untraced untraced;
    running->acquire(static_cast<Port&>(buffer));
}

void release(Binding& buffer) {
    Untraced untraced;
    running->release(static_cast<Port&>(buffer));
}

Binding& own_port(Kind kind, Side side) {
    Untraced untraced;
    return running->own_port(kind, side);
}

void abandon_firing(std::string& why) {
    if (running) running->abandon(why);
}

Place locate(const void* address, size_t bytes, bool write) {
    return running ? running->locate(static_cast<const char*>(address), bytes, write) : Place{-1, 0};
}

}  // namespace twsim
