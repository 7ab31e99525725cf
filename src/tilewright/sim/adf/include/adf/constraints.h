// What a graph says about its nodes and ports: sizes, access patterns and places.
#pragma once

#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "graph.h"

namespace adf {

struct ratio {};

std::string& source(const kernel& k);
std::vector<std::string>& headers(const kernel& k);
double& runtime_ratio(const kernel& k);
int& stack_size(const kernel& k);
int& heap_size(const kernel& k);
int& repetition_count(const kernel& k);
int& repetition_count(const shared_buffer_base& buffer);
int& async_repetition(const port_base& port);
int& num_buffers(const shared_buffer_base& buffer);
int& fifo_depth(const connect_base& connection);
std::vector<uint32_t>& dimensions(const port_base& port);
void single_buffer(const port_base& port);
void set_asynchronous(const port_base& port, bool asynchronous);

template <class Ratio>
double& runtime(const kernel& k) {
    return runtime_ratio(k);
}

template <class Direction>
port<Direction>& async(port<Direction>& parameter) {
    set_asynchronous(parameter, true);
    return parameter;
}

template <class Direction>
port<Direction>& sync(port<Direction>& parameter) {
    set_asynchronous(parameter, false);
    return parameter;
}

template <class T>
struct initial_contents {
    void operator=(const std::vector<T>& values) const {
        buffer.set_contents(values.data(), values.size() * sizeof(T));
    }
    const shared_buffer_base& buffer;
};

template <class T>
initial_contents<T> initial_value(const shared_buffer<T>& buffer) {
    return {buffer};
}

// ---- Access patterns ----

struct traversing_parameters {
    uint32_t dimension;
    uint32_t stride;
    uint32_t wrap;
};

struct tiling_parameters {
    std::vector<uint32_t> buffer_dimension;
    std::vector<uint32_t> tiling_dimension;
    std::vector<int32_t> offset;
    std::vector<traversing_parameters> tile_traversal;
    int packet_port_id = -1;
    uint32_t repetition = 1;
    uint32_t phase = 0;
    std::vector<uint32_t> boundary_dimension;
    std::vector<int32_t> boundary_offset;

    // Out of line, since a large graph has thousands of these and each inlined copy slows its build.
    ~tiling_parameters();
};

// AMD's tutorial on matrix products makes one and never uses it.
struct buffer_descriptor {
    buffer_descriptor(uint32_t, int32_t, std::initializer_list<int32_t>, std::initializer_list<uint32_t>) {}
};

class access_pattern {
  public:
    access_pattern() = default;
    access_pattern(std::initializer_list<access_pattern> sequence);
    access_pattern(const std::vector<access_pattern>& sequence);
    access_pattern(const access_pattern&);
    access_pattern& operator=(const access_pattern&);
    // A template, so that braces still mean a list of patterns.
    template <class Parameters, class = std::enable_if_t<std::is_same_v<Parameters, tiling_parameters>>>
    access_pattern& operator=(const Parameters& parameters) {
        return *this = tiling(parameters);
    }
    template <class Descriptor, class = std::enable_if_t<std::is_same_v<Descriptor, buffer_descriptor>>>
    void operator=(const Descriptor&) {
        static_assert(!sizeof(Descriptor), "the simulator does not implement a buffer_descriptor on a port");
    }
    ~access_pattern();

    std::vector<tiling_parameters> tilings;
};

access_pattern tiling(const tiling_parameters& parameters);
access_pattern tiling(std::initializer_list<tiling_parameters> sequence);
access_pattern tiling(const std::vector<tiling_parameters>& sequence);

// How a DMA reads the buffer behind an output, and writes the buffer behind an input.
access_pattern& read_access(const port_base& port);
access_pattern& write_access(const port_base& port);

// ---- Locations ----

struct buffer {};
struct stack {};
struct dma {};
struct PLIO {};

enum tile_type { aie_tile, shim_tile, memory_tile };

struct relative_offset_parameters {
    int col_offset = 0;
    int row_offset = 0;
};

class location_constraint;

// A place, or an offset from wherever another constraint ends up.
struct spot {
    enum {
        in_tile,
        in_memory_tile,
        in_bank,
        at_address,
        on_channel,
        in_column,
        on_shim_channel,
        on_other_channel,
        as_another,
        anywhere
    } kind;
    int column = 0;
    int row = 0;
    int value = 0;
    const location_constraint* other = nullptr;

    bool operator==(const spot& b) const {
        return kind == b.kind && column == b.column && row == b.row && value == b.value && other == b.other;
    }
};

class location_constraint {
  public:
    location_constraint() = default;
    location_constraint(const location_constraint&) = delete;

    void operator=(const spot& place);
    void operator=(std::initializer_list<spot> places);
    void operator=(const std::vector<spot>& places);
    void operator=(const location_constraint& other) { *this = spot(other); }
    operator spot() const { return {spot::as_another, 0, 0, 0, this}; }

    std::vector<spot> spots;
    bool reassigned = false;
};

inline spot tile(int column, int row) { return {spot::in_tile, column, row}; }
inline spot bank(int column, int row, int index) { return {spot::in_bank, column, row, index}; }
inline spot address(int column, int row, int offset) { return {spot::at_address, column, row, offset}; }
inline spot shim(int column) { return {spot::in_column, column}; }
inline spot shim(int column, int channel) { return {spot::on_shim_channel, column, 0, channel}; }
inline spot bounding_box(int, int, int, int) { return {spot::anywhere}; }

struct area_group_parameters {
    tile_type type;
    int column_min, row_min, column_max, row_max;
};
inline spot area_group(std::initializer_list<area_group_parameters>) { return {spot::anywhere}; }

inline spot tile(tile_type type, int column, int row) {
    if (type == shim_tile) return shim(column);
    return {type == memory_tile ? spot::in_memory_tile : spot::in_tile, column, row};
}

inline spot dma_channel(tile_type type, int column, int row, int index) {
    if (type == shim_tile) return shim(column, index);
    return {type == memory_tile ? spot::on_channel : spot::on_other_channel, column, row, index};
}

inline relative_offset_parameters relative_offset(relative_offset_parameters offset) { return offset; }

inline spot operator+(const location_constraint& other, relative_offset_parameters offset) {
    return {spot::as_another, offset.col_offset, offset.row_offset, 0, &other};
}

// Keeping two things apart only narrows the vendor's search; it changes no result.
inline void not_equal(const spot&, const spot&) {}

location_constraint& place_of(const node_base& node);
location_constraint& place_of(const port_base& port);
location_constraint& place_of(const graph& subgraph);
location_constraint& place_of(const array_parameter& array);
location_constraint& stack_of(const kernel& k);
location_constraint& channel_of(const port_base& port);

template <class What, class Target>
location_constraint& location(const Target& target) {
    if constexpr (std::is_same_v<What, stack>) {
        return stack_of(target);
    } else if constexpr (std::is_same_v<What, dma>) {
        return channel_of(target);
    } else {
        return place_of(target);
    }
}

}  // namespace adf
