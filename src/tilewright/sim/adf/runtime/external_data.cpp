#include "external_data.h"

namespace twsim {

static size_t most_pending(const std::vector<DdrChannel*>& channels) {
    size_t most = 0;
    for (const DdrChannel* channel : channels) most = std::max(most, channel->pending());
    return most;
}

ExternalData::ExternalData(Machine& machine, const Node& node, uint64_t iterations)
    : node_(node), iterations_(iterations), bytes_(node.buffer_bytes()) {
    for (const Pin* pin : node.inputs()) writers_.push_back(&machine.ddr(*pin));
    for (const Pin* pin : node.outputs()) readers_.push_back(&machine.ddr(*pin));
    if (!writers_.empty()) memory_.resize(std::min(copies, iterations) * bytes_);
}

void ExternalData::give(const char* data, size_t bytes) {
    if (bytes != bytes_ && bytes != bytes_ * iterations_) {
        throw Fault{format("it holds %zu bytes, and is given %zu for %llu iterations", bytes_, bytes,
                           static_cast<unsigned long long>(iterations_)),
                    node_.name};
    }
    for (uint64_t iteration = 0; iteration < iterations_; ++iteration) {
        for (DdrChannel* reader : readers_) reader->start(data + (bytes == bytes_ ? 0 : iteration * bytes_));
    }
}

bool ExternalData::start_transfers() {
    if (writers_.empty()) return false;
    const uint64_t before = begun_ + written_;
    for (const uint64_t ended = begun_ - most_pending(writers_); written_ < ended; ++written_) {
        if (record) record->insert(record->end(), copy(written_), copy(written_) + bytes_);
        for (DdrChannel* reader : readers_) reader->start(copy(written_));
    }
    for (; begun_ < std::min(iterations_, written_ - most_pending(readers_) + copies); ++begun_) {
        fill_fresh(copy(begun_), bytes_);
        for (DdrChannel* writer : writers_) writer->start(copy(begun_));
    }
    return begun_ + written_ != before;
}

}  // namespace twsim
