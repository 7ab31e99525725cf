#include "walk.h"

#include <algorithm>
#include <cstring>

#include "fault.h"

namespace twsim {

static void check_tiling(const Pin& pin, const adf::tiling_parameters& tiling) {
    size_t rank = tiling.buffer_dimension.size();
    bool whole = rank && tiling.tiling_dimension.size() == rank && tiling.offset.size() == rank &&
                 (tiling.boundary_dimension.empty() || tiling.boundary_dimension.size() == rank);
    for (const adf::traversing_parameters& loop : tiling.tile_traversal) whole &= loop.dimension < rank;
    if (!whole) throw Fault{"the fields of the tiling of " + pin.label() + " differ in rank", pin.node->name};
}

// Counts through `digits`, the first fastest, and says whether there is a next value.
template <class Limit>
static bool next_index(std::vector<uint32_t>& digits, size_t first, Limit limit) {
    for (size_t index = first; index < digits.size(); ++index) {
        if (++digits[index] < limit(index)) return true;
        digits[index] = 0;
    }
    return false;
}

Walk::Walk(const Pin& pin) : volume_(pin.volume()) {
    if (pin.access.tilings.empty()) add_block(0, volume_);
    for (const adf::tiling_parameters& tiling : pin.access.tilings) {
        check_tiling(pin, tiling);
        for (uint32_t turn = 0; turn < tiling.repetition; ++turn) add(pin, tiling);
    }
    close_block();
    plain_ =
        runs_.size() == 1 && runs_[0].offset == 0 && runs_[0].bytes == pin.bytes() && runs_[0].count == 1;
}

void Walk::add(const Pin& pin, const adf::tiling_parameters& tiling) {
    const auto& bounds =
        tiling.boundary_dimension.empty() ? tiling.buffer_dimension : tiling.boundary_dimension;
    const auto& loops = tiling.tile_traversal;
    const int64_t width = tiling.tiling_dimension[0];
    auto bytes = [&](int64_t elements) {
        if (elements * pin.type.element.bits % 8) {
            throw Fault{"the tiling of " + pin.label() + " splits a byte", pin.node->name};
        }
        return elements * pin.type.element.bits / 8;
    };
    auto is_zero = [](uint32_t extent) { return extent == 0; };
    if (std::any_of(tiling.tiling_dimension.begin(), tiling.tiling_dimension.end(), is_zero)) return;
    if (std::any_of(loops.begin(), loops.end(), [](const auto& loop) { return loop.wrap == 0; })) return;

    std::vector<uint32_t> tile(loops.size()), row(bounds.size());
    std::vector<int64_t> origin;
    do {
        origin.assign(tiling.offset.begin(), tiling.offset.end());
        for (size_t loop = 0; loop < loops.size(); ++loop) {
            origin[loops[loop].dimension] += int64_t(tile[loop]) * int32_t(loops[loop].stride);
        }
        do {
            int64_t start = 0, pitch = tiling.buffer_dimension[0];
            bool inside = true;
            for (size_t axis = 1; axis < row.size(); pitch *= tiling.buffer_dimension[axis++]) {
                int64_t at = origin[axis] + row[axis];
                inside &= at >= 0 && at < bounds[axis];
                start += at * pitch;
            }
            int64_t before = inside ? std::clamp<int64_t>(-origin[0], 0, width) : width;
            int64_t data = std::clamp<int64_t>(bounds[0] - origin[0] - before, 0, width - before);
            start += origin[0] + before;
            if (data && start + data > pin.type.elements) {
                throw Fault{"the tiling of " + pin.label() + " reaches past its buffer", pin.node->name};
            }
            add_block(padding, bytes(before));
            if (data) add_block(bytes(start), bytes(data));
            add_block(padding, bytes(width - before - data));
        } while (next_index(row, 1, [&](size_t axis) { return tiling.tiling_dimension[axis]; }));
    } while (next_index(tile, 0, [&](size_t loop) { return loops[loop].wrap; }));
}

void Walk::add_block(int64_t offset, size_t bytes) {
    if (!bytes) return;
    bool continues =
        open_.offset == padding ? offset == padding : offset == open_.offset + int64_t(open_.bytes);
    if (!continues) {
        close_block();
        open_.offset = offset;
    }
    open_.bytes += bytes;
}

void Walk::close_block() {
    if (!open_.bytes) return;
    Run* last = runs_.empty() ? nullptr : &runs_.back();
    bool alike = last && last->bytes == open_.bytes && last->offset != padding && open_.offset != padding;
    if (alike && last->count == 1) last->step = open_.offset - last->offset;
    if (alike && open_.offset == last->offset + int64_t(last->count) * last->step) {
        ++last->count;
    } else {
        runs_.push_back({open_.offset, open_.bytes, 1, 0});
    }
    open_.bytes = 0;
}

template <size_t Bytes>
static void copy_each(char* to, ptrdiff_t to_step, const char* from, ptrdiff_t from_step, uint32_t count,
                      size_t bytes) {
#pragma GCC unroll 4
    for (ptrdiff_t block = 0; block < count; ++block) {
        std::memcpy(to + block * to_step, from + block * from_step, Bytes ? Bytes : bytes);
    }
}

// A call of memcpy costs more than moving a few words, so the common sizes get loops of their own.
static inline void copy_blocks(char* to, ptrdiff_t to_step, const char* from, ptrdiff_t from_step,
                               uint32_t count, size_t bytes) {
    switch (bytes) {
        case 4:
            return copy_each<4>(to, to_step, from, from_step, count, bytes);
        case 8:
            return copy_each<8>(to, to_step, from, from_step, count, bytes);
        case 16:
            return copy_each<16>(to, to_step, from, from_step, count, bytes);
        case 32:
            return copy_each<32>(to, to_step, from, from_step, count, bytes);
        case 64:
            return copy_each<64>(to, to_step, from, from_step, count, bytes);
        default:
            return copy_each<0>(to, to_step, from, from_step, count, bytes);
    }
}

void Walk::gather(const char* buffer, char* stream) const {
    for (const Run& run : runs_) {
        if (run.offset == padding) {
            std::memset(stream, 0, run.bytes);
        } else {
            copy_blocks(stream, run.bytes, buffer + run.offset, run.step, run.count, run.bytes);
        }
        stream += size_t(run.bytes) * run.count;
    }
}

void Walk::scatter(const char* stream, char* buffer) const {
    for (const Run& run : runs_) {
        if (run.offset != padding)
            copy_blocks(buffer + run.offset, run.step, stream, run.bytes, run.count, run.bytes);
        stream += size_t(run.bytes) * run.count;
    }
}

void Walk::move(Cursor& cursor, char* buffer, char* stream, size_t bytes, bool to_stream) const {
    while (bytes) {
        const Run& run = runs_[cursor.run];
        const size_t part = std::min<size_t>(bytes, run.bytes - cursor.byte);
        if (run.offset != padding) {
            char* memory = buffer + run.offset + ptrdiff_t(cursor.block) * run.step + cursor.byte;
            std::memcpy(to_stream ? stream : memory, to_stream ? memory : stream, part);
        } else if (to_stream) {
            std::memset(stream, 0, part);
        }
        stream += part;
        bytes -= part;
        if ((cursor.byte += part) < run.bytes) return;
        cursor.byte = 0;
        if (++cursor.block == run.count) cursor = {cursor.run + 1};
    }
}

}  // namespace twsim
