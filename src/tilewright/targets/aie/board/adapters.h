// Adapters between a stream of samples in the model's own order and the PLIOs of the AI Engine array.
//
// An adapter is a free-running dataflow region, one pass of which is one call of the graph. Each PLIO is a
// lane, and P::carries says which samples it has a part of.
#pragma once

#include <ap_int.h>
#include <hls_stream.h>

namespace tw {

typedef ap_uint<128> Beat;

// Hands each word to the lanes that need its sample.
template <class P, class Queue>
void deal(hls::stream<typename P::Word>& port, Queue queues[P::kLanes]) {
    for (int n = 0; n < P::kSamples * P::kWords; ++n) {
#pragma HLS pipeline II = 1 rewind
        const typename P::Word word = port.read();
        for (int lane = 0; lane < P::kLanes; ++lane) {
#pragma HLS unroll
            if (P::carries(lane, n / P::kWords)) queues[lane].write(word);
        }
    }
}

// Joins the lanes' parts of each word. What a lane does not carry, it leaves zero.
template <class P, class Queue>
void collect(Queue queues[P::kLanes], hls::stream<typename P::Word>& port) {
    for (int n = 0; n < P::kSamples * P::kWords; ++n) {
#pragma HLS pipeline II = 1 rewind
        typename P::Word word = 0;
        for (int lane = 0; lane < P::kLanes; ++lane) {
#pragma HLS unroll
            if (P::carries(lane, n / P::kWords)) word |= queues[lane].read();
        }
        port.write(word);
    }
}

// Byte n of the output is byte Order::source(n) of the input, or zero where that is negative.
template <class Order, class From, class To>
void gather(From& from, To& to) {
    unsigned char bytes[Order::kInWords * Order::kInBytes];
#pragma HLS array_partition variable = bytes complete
    for (int n = 0; n < Order::kInWords; ++n) {
#pragma HLS pipeline II = 1
        ap_uint<8 * Order::kInBytes> word = from.read();
        for (int byte = 0; byte < Order::kInBytes; ++byte) {
#pragma HLS unroll
            bytes[n * Order::kInBytes + byte] = (unsigned char)word.range(8 * byte + 7, 8 * byte);
        }
    }
    for (int n = 0; n < Order::kOutWords; ++n) {
#pragma HLS pipeline II = 1
        ap_uint<8 * Order::kOutBytes> word = 0;
        for (int byte = 0; byte < Order::kOutBytes; ++byte) {
#pragma HLS unroll
            const int source = Order::source(n * Order::kOutBytes + byte);
            word.range(8 * byte + 7, 8 * byte) = source < 0 ? 0u : unsigned(bytes[source]);
        }
        to.write(word);
    }
}

}  // namespace tw
