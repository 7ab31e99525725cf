#pragma once

#include <setjmp.h>

#include <memory>
#include <optional>

#include "channel.h"
#include "fault.h"
#include "fiber.h"

namespace twsim {

// One parameter of a kernel at work.
struct Port : Binding {
    Pin* pin = nullptr;
    Reader* reader = nullptr;
    Channel* channel = nullptr;
    std::optional<Walk> walk;

    size_t size = 0;  // Of one buffer, margin included.
    unsigned half_count = 0;
    unsigned half = 0;
    char* halves[2] = {};
    Bytes written[2];  // Checked mode: which bytes of each half have ever been given a value.
    bool borrows = false;
    Bytes borrowed;
    bool held = false;
    bool read_past_end = false;

    // A stream's bytes from here to `at` are moved, but the channel does not know.
    char* uncommitted = nullptr;
    Bytes* record = nullptr;
};

// A kernel at work.
struct Task {
    Node* node;
    std::vector<Port> ports;
    std::vector<Binding*> arguments;
    void* object = nullptr;
    std::unique_ptr<Tracer, void (*)(Tracer*)> tracer{nullptr, nullptr};
    bool may_wait = false;
    Bytes* record = nullptr;  // Of the object, after each firing.

    Bytes memory;
    // Checked mode gives each half of each port a slot far wider than it is, so a stray access lands in a
    // gap.
    std::optional<Pages> slots;
    unsigned slot_shift = 0;

    Task(Node& node, unsigned index);
    ~Task();
};

// A tile's processor. Each graph iteration it calls its kernels in turn, each as often as it repeats.
class Core final : public Actor {
  public:
    void add(Task& task);

    bool step(Wakes& wakes) override;
    Wait waiting() const override;
    void grant(uint64_t iterations) override { granted_ += iterations; }
    bool finished() const override { return iterations_ == granted_; }
    bool in_mid_firing() const override { return firing_; }

    // For the kernel that is running.
    void move_stream(Port& port, char* data, size_t bytes);
    Port& own_port(Kind kind, Side side);
    void commit(Port& port);
    const Node& kernel() const { return *task().node; }
    void acquire(Port& port);
    void release(Port& port);
    [[noreturn]] void abandon(std::string& why);
    Place locate(const char* address, size_t bytes, bool write);

  private:
    Task& task() const { return *tasks_[turn_]; }
    const Port* first_unready() const;
    bool is_ready(const Port& port) const;
    void begin_firing();
    void call();
    void run_kernel();
    void end_firing();
    void wait_for(const Port& port);
    void take_buffer(Port& port);
    void give_buffer(Port& port);

    std::vector<Task*> tasks_;
    size_t turn_ = 0;
    int repetition_ = 0;
    uint64_t iterations_ = 0;
    uint64_t granted_ = 0;

    Modes modes_ = {};
    std::optional<Fiber> fiber_;
    bool firing_ = false;
    const Port* awaited_ = nullptr;
    std::optional<Fault> fault_;
    jmp_buf escape_;
    Wakes* wakes_ = nullptr;
};

// Published kernels load a little past the end of an input and ignore those lanes, which the device allows.
// A project may, with a warning; it reads poison there. The compiler's own firmware may not.
inline bool tolerate_reads_past_end = false;

// Fills memory that nothing has written. In checked mode it reads as NaN, or as large integers.
void fill_fresh(char* memory, size_t bytes);

}  // namespace twsim
