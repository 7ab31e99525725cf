// The calls through which Python drives a graph in its own process. Each returns a fault as JSON, or null.
#include <mutex>

#include "adf/entry.h"
#include "external_data.h"

using namespace twsim;

adf::graph::graph() = default;

namespace {

struct Session {
    Design design;
    void* graph = nullptr;
    std::unique_ptr<Machine> machine;
    std::deque<Bytes> results;
    std::string description;

    ~Session() {
        machine.reset();
        if (graph) destroy_graph(graph);
    }
};

template <class Work>
const char* guarded(Work work) {
    static thread_local std::string report;
    try {
        work();
        return nullptr;
    } catch (const Fault& fault) {
        report = to_json(fault);
    } catch (const std::exception& error) {
        report = to_json({error.what(), ""});
    }
    return report.c_str();
}

}  // namespace

// A node by its place among those of its role, and where to find or leave its bytes.
struct Slot {
    int32_t role;
    int32_t index;
    int32_t port;
    const char* data;
    uint64_t bytes;
};

static Node& node_at(Session& session, const Slot& slot) {
    return *session.design.with_role(Role(slot.role)).at(slot.index);
}

TW_EXPORT const char* twsim_open(Session** opened) {
    return guarded([&] {
        auto session = std::make_unique<Session>();
        Design::make_current(&session->design);
        session->graph = create_graph();
        session->description = session->design.to_json();
        *opened = session.release();
    });
}

TW_EXPORT void twsim_close(Session* session) { delete session; }

TW_EXPORT const char* twsim_describe(Session* session) { return session->description.c_str(); }

TW_EXPORT const char* twsim_rename(Session* session, const Slot* slot) {
    return guarded([&] { node_at(*session, *slot).name.assign(slot->data, slot->bytes); });
}

TW_EXPORT const char* twsim_update(Session* session, const Slot* slot) {
    return guarded([&] {
        Node& node = node_at(*session, *slot);
        if (node.role == Role::shared_buffer) return write_contents(node, slot->data, slot->bytes);
        write_parameter(*node.inputs().at(slot->port), slot->data, slot->bytes);
    });
}

namespace {

// One call of twsim_run: what it hands to the machine, and what it takes back.
class Exchange {
  public:
    Exchange(Session& session, uint64_t iterations)
        : machine_(*session.machine),
          buffers_(session.design.with_role(Role::external_buffer)),
          externals_(session.design.nodes.size()) {
        for (const Node* node : buffers_) externals_[node->id].emplace(machine_, *node, iterations);
        machine_.grant(iterations);
    }

    void give(const Node& node, const Slot& slot) {
        if (node.role == Role::plio) machine_.input(node).feed(slot.data, slot.bytes);
        if (node.role == Role::gmio) machine_.ddr(*node.outputs()[0]).start(slot.data, slot.bytes);
        if (node.role == Role::external_buffer) externals_[node.id]->give(slot.data, slot.bytes);
    }

    void ask(const Node& node, int port, Bytes& result) {
        if (node.role == Role::gmio) {
            machine_.ddr(*node.inputs()[0]).free_running = true;
        } else if (node.role == Role::external_buffer) {
            externals_[node.id]->record = &result;
        } else if (node.role != Role::plio) {
            machine_.recorder(node, port) = &result;
        }
    }

    void run(unsigned threads) {
        start_transfers();
        do {
            machine_.run(threads);
        } while (start_transfers());
        machine_.require_finished();
        machine_.require_drained();
        for (const Node* node : buffers_) {
            for (const Pin* pin : node->inputs()) machine_.require_idle(machine_.ddr(*pin));
        }
    }

    void take(const Node& node, int port, Bytes& result) {
        if (node.role == Role::plio) {
            result.swap(machine_.output(node).received);
        } else if (node.role == Role::gmio) {
            result.swap(machine_.ddr(*node.inputs()[0]).received);
        } else if (node.role != Role::external_buffer) {
            machine_.recorder(node, port) = nullptr;
        }
    }

  private:
    bool start_transfers() {
        bool any = false;
        for (const Node* node : buffers_) any |= externals_[node->id]->start_transfers();
        return any;
    }

    Machine& machine_;
    const std::vector<Node*>& buffers_;
    std::vector<std::optional<ExternalData>> externals_;  // By the nodes' ids.
};

}  // namespace

// The first `inputs` slots hold the inputs' data. The rest name the outputs and buffers to record, and
// are given their bytes, which last until twsim_forget.
TW_EXPORT const char* twsim_run(Session* session, uint64_t iterations, uint32_t threads, Slot* slots,
                                uint32_t inputs, uint32_t count, const char* trace) {
    // The tracer's store belongs to the library, which several sessions may share.
    static std::mutex tracing;
    std::unique_lock lock(tracing, std::defer_lock);
    if (mode.checked) lock.lock();

    const char* fault = guarded([&] {
        if (trace) mode.keep_traces();
        if (!session->machine || trace) session->machine = std::make_unique<Machine>(session->design);
        Exchange exchange(*session, iterations);
        std::vector<Node*> nodes;
        session->results.resize(count);
        for (uint32_t index = 0; index < count; ++index) {
            const Node& node = *nodes.emplace_back(&node_at(*session, slots[index]));
            if (index < inputs) exchange.give(node, slots[index]);
            if (index >= inputs) exchange.ask(node, slots[index].port, session->results[index]);
        }
        exchange.run(threads);
        for (uint32_t index = inputs; index < count; ++index) {
            Bytes& result = session->results[index];
            exchange.take(*nodes[index], slots[index].port, result);
            slots[index].data = result.data();
            slots[index].bytes = result.size();
        }
        if (trace) mode.write_traces(trace);
    });
    // A machine that stopped halfway is no use; the next run starts a new one with the same parameters.
    if (fault) session->machine.reset();
    if (fault && trace) mode.drop_traces();
    return fault;
}

TW_EXPORT void twsim_forget(Session* session) {
    for (Bytes& result : session->results) result.clear();
}
