// Data movers between DDR and the PLIOs of the AI Engine array. Each serves several PLIOs, its lanes.
//
// A mover is a dataflow region. Each lane has a process that blocks on its own AXI4-Stream port, which
// allows no other kind of write. The process that owns the DDR port starts a burst only when the lane's
// queue can take or give all of it, so the graph may use its PLIOs in any order.
#pragma once

#include <ap_int.h>
#include <hls_stream.h>
#include <stdint.h>

namespace tw {

const int kBeatBits = 128;
const int kBeatsPerLine = 4;
const int kBurstLines = 64;
const int kBurstBeats = kBurstLines * kBeatsPerLine;

typedef ap_uint<kBeatBits> Beat;
typedef ap_uint<kBeatBits * kBeatsPerLine> Line;
// It carries the lane's description and then its data. One burst fills while another empties.
typedef hls::stream<Line, 2 * kBurstLines> Queue;

// One lane's way through DDR, in beats. Line n of a mover's memory describes lane n in four 32-bit
// numbers: where its data starts, the length of a group, the number of groups, and how often each
// group is sent. A matrix product sends a block of one operand again for each block of the other.
struct Cursor {
    uint32_t group, length, groups, times;
    uint32_t offset, turn;

    void open(Line description) {
        group = description.range(31, 0);
        length = description.range(63, 32);
        groups = description.range(95, 64);
        times = description.range(127, 96);
        offset = turn = 0;
    }

    bool done() const { return groups == 0; }
    uint32_t position() const { return group + offset; }
    uint32_t line() const { return position() / kBeatsPerLine; }
    uint32_t skipped() const { return position() % kBeatsPerLine; }

    // The beats from here that one burst can hold.
    uint32_t burst() const {
        const uint32_t room = kBurstBeats - skipped();
        return length - offset < room ? length - offset : room;
    }

    uint32_t burst_lines() const { return (skipped() + burst() + kBeatsPerLine - 1) / kBeatsPerLine; }

    void advance() {
        offset += burst();
        if (offset < length) return;
        offset = 0;
        if (++turn < times) return;
        turn = 0;
        group += length;
        --groups;
    }
};

template <int Lanes>
void fetch(const Line* memory, Queue queues[Lanes]) {
    Cursor cursors[Lanes];
#pragma HLS array_partition variable = cursors complete
    for (int lane = 0; lane < Lanes; ++lane) {
#pragma HLS unroll
        const Line description = memory[lane];
        queues[lane].write(description);
        cursors[lane].open(description);
    }
    for (bool busy = true; busy;) {
        busy = false;
        for (int lane = 0; lane < Lanes; ++lane) {
#pragma HLS unroll
            Cursor& cursor = cursors[lane];
            const uint32_t first = cursor.line(), lines = cursor.burst_lines();
            if (!cursor.done() && queues[lane].capacity() - queues[lane].size() >= lines) {
                for (uint32_t line = 0; line < lines; ++line) {
#pragma HLS pipeline II = 1
                    queues[lane].write(memory[first + line]);
                }
                cursor.advance();
            }
            busy |= !cursor.done();
        }
    }
}

inline void send(Queue& queue, hls::stream<Beat>& port) {
    Cursor cursor;
    for (cursor.open(queue.read()); !cursor.done(); cursor.advance()) {
        const uint32_t first = cursor.skipped(), end = first + cursor.burst();
        Line line = 0;
        for (uint32_t beat = first; beat < end; ++beat) {
#pragma HLS pipeline II = 1
            const int low = beat % kBeatsPerLine * kBeatBits;
            if (beat == first || low == 0) line = queue.read();
            const Beat value = line.range(low + kBeatBits - 1, low);
            port.write(value);
        }
    }
}

// In a dataflow region one process may read a DDR port and another write it, so `store` reads nothing.
template <int Lanes>
void describe(const Line* descriptions, hls::stream<Line> orders[Lanes]) {
    for (int lane = 0; lane < Lanes; ++lane) {
#pragma HLS unroll
        orders[lane].write(descriptions[lane]);
    }
}

// An output lane is one group, which starts on a line and is followed by room to the end of its last.
inline void receive(hls::stream<Line>& order, hls::stream<Beat>& port, Queue& queue) {
    Line line = order.read();
    queue.write(line);
    Cursor cursor;
    cursor.open(line);
    for (uint32_t beat = 0; beat < cursor.length; ++beat) {
#pragma HLS pipeline II = 1
        const int low = beat % kBeatsPerLine * kBeatBits;
        line.range(low + kBeatBits - 1, low) = port.read();
        if ((beat + 1) % kBeatsPerLine == 0 || beat + 1 == cursor.length) queue.write(line);
    }
}

template <int Lanes>
void store(Queue queues[Lanes], Line* memory) {
    Cursor cursors[Lanes];
#pragma HLS array_partition variable = cursors complete
    for (int lane = 0; lane < Lanes; ++lane) {
#pragma HLS unroll
        cursors[lane].open(queues[lane].read());
    }
    for (bool busy = true; busy;) {
        busy = false;
        for (int lane = 0; lane < Lanes; ++lane) {
#pragma HLS unroll
            Cursor& cursor = cursors[lane];
            const uint32_t first = cursor.line(), lines = cursor.burst_lines();
            if (!cursor.done() && queues[lane].size() >= lines) {
                for (uint32_t line = 0; line < lines; ++line) {
#pragma HLS pipeline II = 1
                    memory[first + line] = queues[lane].read();
                }
                cursor.advance();
            }
            busy |= !cursor.done();
        }
    }
}

}  // namespace tw
