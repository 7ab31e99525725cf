// Packet streams as kernels see them: a header word, then data words, the last of which carries TLAST.
#pragma once

#include "streams.h"

struct input_pktstream : input_stream<int32> {};
struct output_pktstream : output_stream<int32> {};

TW_INLINE int32 readincr(input_pktstream* port, bool& is_last) {
    const int32 value = readincr<int32>(port);
    is_last = twsim::ended_packet(port->binding);
    return value;
}

TW_INLINE void writeHeader(output_pktstream* port, unsigned type, unsigned id, bool is_last = false) {
    writeincr<int32>(port, twsim::header_from_here(type, id), is_last);
}

TW_INLINE uint32 getPacketid(input_pktstream* port, int index) {
    return twsim::packet_id(port->binding, index);
}
TW_INLINE uint32 getPacketid(output_pktstream* port, int index) {
    return twsim::packet_id(port->binding, index);
}
