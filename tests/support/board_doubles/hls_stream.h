// A test double of HLS's streams as UG1399 says that they are in hardware: queues of a fixed depth between
// processes that run side by side. An AXI4-Stream port has no non-blocking write, so none is offered.
#pragma once

#include <ucontext.h>

#include <cassert>
#include <deque>
#include <functional>
#include <list>
#include <vector>

namespace hls {

struct Process {
    std::function<void()> body;
    std::vector<char> stack = std::vector<char>(1 << 16);
    ucontext_t context;
    bool is_done = false;
};

inline std::list<Process> processes;
inline Process* running;
inline ucontext_t scheduler;
inline size_t transfers;

inline std::function<void()>& when_stuck() {
    static std::function<void()> action;
    return action;
}

inline void give_way() { swapcontext(&running->context, &scheduler); }

inline void start(std::function<void()> body) {
    Process& process = processes.emplace_back();
    process.body = body;
    getcontext(&process.context);
    process.context.uc_stack.ss_sp = process.stack.data();
    process.context.uc_stack.ss_size = process.stack.size();
    process.context.uc_link = &scheduler;
    void (*entry)() = [] { running->body(), running->is_done = true; };
    makecontext(&process.context, entry, 0);
}

inline void finish() {
    // A process that polls looks at one queue in each of its turns.
    const int patience = 4 * processes.size();
    std::list<Process> region = std::move(processes);
    processes.clear();
    for (int idle = 0; !region.empty();) {
        const size_t before = transfers;
        for (Process& process : region) swapcontext(&scheduler, &(running = &process)->context);
        region.remove_if([](const Process& process) { return process.is_done; });
        idle = transfers == before ? idle + 1 : 0;
        if (idle > patience) when_stuck()(), idle = 0;
    }
}

template <class T, int Depth = 2>
struct stream {
    void write(const T& value) {
        while (is_port ? !is_ready : items.size() == Depth) give_way();
        items.push_back(value), ++transfers;
    }

    T read() {
        while (items.empty() || (is_port && !is_ready)) give_way();
        const T value = items.front();
        items.pop_front(), ++transfers;
        return value;
    }

    unsigned size() {
        assert(!is_port);
        give_way();
        return items.size();
    }
    unsigned capacity() const { return Depth; }

    std::deque<T> items;
    bool is_port = false, is_ready = false;
};

}  // namespace hls
