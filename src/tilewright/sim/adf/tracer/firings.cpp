// The life of a trace: it grows during a firing, is shared with equal ones, and is written out.
//
// The file is little-endian 32-bit words:
//   version, distinct traces, kernels
//   per trace:   its length in words; its instructions; multiply-accumulates; their cycles at peak; features
//   per kernel:  its number, its firings, then the trace of each
// An instruction is:
//   op | file << 8 | inputs << 12 | parts << 16,  site,  (parameter + 1) << 24 | offset,  inputs...
#include <stdio.h>
#include <string.h>

#include <map>
#include <memory>
#include <mutex>

#include "tracer.hpp"

namespace twsim {
namespace {

constexpr uint32 format_version = 3;

struct ByBytes {
    bool operator()(const std::vector<uint32>& a, const std::vector<uint32>& b) const {
        return a.size() != b.size() ? a.size() < b.size() : memcmp(a.data(), b.data(), 4 * a.size()) < 0;
    }
};

std::mutex registry_mutex;
std::map<std::vector<uint32>, uint32, ByBytes> distinct_traces;
std::vector<std::unique_ptr<Tracer>> tracers;

uint32 packed(Place place) { return uint32(place.parameter + 1) << 24 | (place.offset & 0xffffff); }

// The caller holds the registry's mutex.
void stop_keeping() {
    for (const auto& each : tracers) each->history.clear();
    distinct_traces.clear();
    keeping = false;
}

}  // namespace

bool keeping = false;

Index Tracer::emit(Op op, const Inputs& inputs, File file, unsigned parts, Place place) {
    RecentSite& recent = recent_sites[(next_site >> 16 ^ next_site) % recent_sites.size()];
    if (recent.site != next_site) {
        recent = {next_site, site_numbers.try_emplace(next_site, site_numbers.size()).first->second};
    }
    ++next_site;
    words.push_back(uint32(op) | uint32(file) << 8 | inputs.size() << 12 | parts << 16);
    words.push_back(recent.number);
    words.push_back(packed(place));
    for (Index input : inputs) words.push_back(input);
    parts_of.push_back(uint8(parts));
    op_of.push_back(op);
    return Index(parts_of.size());
}

unsigned Tracer::relocate(unsigned word, Place place) {
    words[word + 2] = packed(place);
    return word + header_words + (words[word] >> 12 & 15);
}

Index Tracer::index_of(Value value) const {
    // A value from an earlier firing waits in a member of the kernel's class.
    return value >> 32 == value_of(0) >> 32 && Index(value) <= parts_of.size() ? Index(value) : 0;
}

Tracer* make_tracer(unsigned kernel) {
    const std::lock_guard lock(registry_mutex);
    return tracers.emplace_back(std::make_unique<Tracer>(kernel)).get();
}

void free_tracer(Tracer* finished) {
    const std::lock_guard lock(registry_mutex);
    std::erase_if(tracers, [&](const auto& each) { return each.get() == finished; });
}

void begin_firing() {
    tracer->is_firing = true;
    tracer->stack_top = static_cast<const char*>(__builtin_frame_address(0));
    tracer->calls.clear();
    tracer->latest_scalar = tracer->loop_depth = 0;
    tracer->noted = {};
    tracer->has_noted = tracer->holds_data = false;
    ++tracer->firing;
}

void end_firing() {
    Tracer& t = *tracer;
    t.is_firing = false;
    if (!keeping) return;
    if (t.holds_data) t.scalar_operand();
    t.words.insert(t.words.end(), {t.macs, uint32(t.cycles_at_peak + 0.5), t.features});
    t.macs = t.features = 0;
    t.cycles_at_peak = 0;
    const std::lock_guard lock(registry_mutex);
    t.history.push_back(
        distinct_traces.try_emplace(std::move(t.words), distinct_traces.size()).first->second);
    t.words.clear();
    t.parts_of.clear();
    t.op_of.clear();
    t.site_numbers.clear();
    t.recent_sites = {};
    t.splits.clear();
    t.readings.clear();
    t.constants.clear();
    t.known.clear();
    t.stores.clear();
    t.addresses.clear();
}

void keep_traces() { keeping = true; }

void drop_traces() {
    const std::lock_guard lock(registry_mutex);
    stop_keeping();
}

void write_traces(const char* path) {
    const std::lock_guard lock(registry_mutex);
    std::vector<const std::vector<uint32>*> in_order(distinct_traces.size());
    for (const auto& [trace, number] : distinct_traces) in_order[number] = &trace;

    std::vector<uint32> words{format_version, uint32(in_order.size()), 0};
    for (const auto* trace : in_order) {
        words.push_back(uint32(trace->size()));
        words.insert(words.end(), trace->begin(), trace->end());
    }
    for (const auto& each : tracers) {
        if (each->history.empty()) continue;
        ++words[2];
        words.insert(words.end(), {each->kernel, uint32(each->history.size())});
        words.insert(words.end(), each->history.begin(), each->history.end());
    }
    stop_keeping();

    FILE* file = fopen(path, "wb");
    const bool written = file && fwrite(words.data(), sizeof(uint32), words.size(), file) == words.size();
    if (!file || fclose(file) != 0 || !written) fail("cannot write the operation trace to %s", path);
}

}  // namespace twsim
