// Repetition counts from the balance equations of synchronous data flow.
#include <climits>
#include <numeric>

#include "design.h"

namespace twsim {
namespace {

// Firings, for each of the first node's.
struct Rate {
    uint64_t count = 0;  // Zero for a node that the first one does not reach.
    uint64_t per = 1;

    Rate times(uint64_t numerator, uint64_t denominator) const {
        uint64_t common = std::gcd(count * numerator, per * denominator);
        return {count * numerator / common, per * denominator / common};
    }
};

// What a firing moves, or 0 where only the kernel's code knows. A cascade's two ends fire together.
size_t volume_per_firing(const Pin& pin) {
    if (pin.type.kind == Kind::cascade) return 1;
    return pin.type.kind == Kind::buffer && !pin.type.asynchronous ? pin.volume() : 0;
}

// The writer of the link that the pin is on, and then its readers.
std::vector<const Pin*> ends_of_link(const Pin& pin) {
    const Pin* source = pin.source ? pin.source : &pin;
    std::vector<const Pin*> ends = {source};
    for (const Wire& wire : source->sinks) ends.push_back(wire.to);
    return ends;
}

// An asynchronous port that states its uses fixes the volume of a whole iteration.
void follow_stated_uses(const Pin& pin) {
    for (const Pin* end : ends_of_link(pin)) {
        size_t total = pin.uses * pin.volume(), theirs = volume_per_firing(*end);
        if (theirs && !end->node->repetitions && total % theirs == 0) end->node->repetitions = total / theirs;
    }
}

void spread(Node& node, Rate rate, std::vector<Rate>& rates) {
    if (rates[node.id].count) return;
    rates[node.id] = rate;
    for (const auto& side : node.pins) {
        for (const Pin* pin : side) {
            for (const Pin* end : ends_of_link(*pin)) {
                size_t ours = volume_per_firing(*pin), theirs = volume_per_firing(*end);
                if (ours && theirs) spread(*end->node, rate.times(ours, theirs), rates);
            }
        }
    }
}

}  // namespace

void infer_repetitions(Design& design) {
    for (const Pin& pin : design.pins) {
        if (pin.uses > 0) follow_stated_uses(pin);
    }
    for (Node& first : design.nodes) {
        if (first.repetitions) continue;
        std::vector<Rate> rates(design.nodes.size());
        spread(first, {1}, rates);
        Rate scale = {1};
        for (const Rate& rate : rates) scale.count = std::lcm(scale.count, rate.per);
        for (Node& node : design.nodes) {
            if (node.repetitions <= 0 || !rates[node.id].count) continue;
            scale = Rate{uint64_t(node.repetitions)}.times(rates[node.id].per, rates[node.id].count);
            break;
        }
        // Where no whole count balances, the rule checker reports the link.
        for (Node& node : design.nodes) {
            if (node.repetitions || !rates[node.id].count) continue;
            Rate exact = rates[node.id].times(scale.count, scale.per);
            node.repetitions = exact.per == 1 && exact.count <= INT_MAX ? exact.count : 1;
        }
    }
}

}  // namespace twsim
