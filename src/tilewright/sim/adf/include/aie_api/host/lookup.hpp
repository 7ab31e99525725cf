// Table look-ups and linear approximation.
#pragma once

#include "multiply.hpp"

namespace aie {

enum class lut_oor_policy { saturate, truncate };

// Four look-ups at once need two copies of the table, each with every row of a bank stored twice.
template <unsigned ParallelAccesses, class Offset, class Slope = Offset>
struct lut {
    static_assert(ParallelAccesses == 4, "The device's library implements only aie::lut<4, ...>");
    using offset_type = Offset;
    using slope_type = Slope;

    lut(unsigned elements, const void* ab, const void* cd) : size(elements), copies{ab, cd} {}

    size_t size;
    const void* copies[2];
};

namespace host {

// UG1603, "Lookup Tables and Linear Approximation".
inline constexpr unsigned table_row_bytes = is_v2 ? 32 : 16;

// Where entry `index` lies in a copy of the table, for one index or a chunk of them.
template <class Entry, class Index>
TW_INLINE Index table_offset(Index index) {
    const Index at = index * int(sizeof(Entry));
    return at + (at & -int(table_row_bytes));
}

// Neighbouring lanes read different copies, so a table that is laid out wrongly gives wrong results here too.
template <class Entry>
TW_INLINE Entry table_entry(const void* const (&copies)[2], size_t offset, unsigned lane) {
    Entry entry;
    __builtin_memcpy(&entry,
                     static_cast<const uint8*>(copies[lane / 2 % 2]) + lane % 2 * table_row_bytes + offset,
                     sizeof entry);
    return entry;
}

// The look-up itself: indices become addresses in an accumulator, four entries load at a time, and shuffles
// gather them.
template <class Entry, unsigned N, class Result, class Input, class Table>
TW_INLINE void trace_lookup([[maybe_unused]] Result& result, [[maybe_unused]] const Input& input,
                            [[maybe_unused]] const Table& table, [[maybe_unused]] bool clamps) {
#if TILEWRIGHT_CHECKED
    constexpr unsigned groups = ceil_div(N, 16);
    Origin<File::accumulator, 64 * N> wide;
    Origin<File::vector, 32 * N> addresses;
    Origin<File::vector, 64 * N> entries;
    trace<Op::ups, groups>(wide, input.origin);
    trace<Op::srs, 2 * groups>(addresses, wide);
    if (clamps) trace<Op::move, groups, 2>(addresses, addresses);
    twsim::trace_gather(entries.part, entries.count, addresses.part, N, table.copies[0], table.copies[1],
                        2 * table.size * sizeof(Entry));
    trace<Op::move, groups>(addresses, entries);
    trace<Op::move, 1, groups>(result, addresses);
#endif
}

template <class T>
struct Segment {
    T slope;
    T offset;
};

}  // namespace host

template <class T, class Table, lut_oor_policy policy = lut_oor_policy::saturate>
class parallel_lookup {
    using Value = typename Table::offset_type;
    // The table holds 8-bit values in 16 bits each.
    using Entry = std::conditional_t<sizeof(Value) == 1, host::Wider<Value>, Value>;
    static_assert(host::Integer<T>, "parallel_lookup takes integer indices");
    static_assert(std::is_same_v<Value, typename Table::slope_type> &&
                      (host::Integer<Value> || sizeof(Value) > 1),
                  "parallel_lookup takes a table of one type, which is no 4-bit integer or 8-bit float");

  public:
    TW_INLINE parallel_lookup(const Table& table, unsigned step_bits = 0)
        : table_(table), step_bits_(step_bits), bias_(0) {}

    TW_INLINE parallel_lookup(const Table& table, unsigned step_bits, unsigned bias)
        : table_(table), step_bits_(step_bits), bias_(bias) {
        static_assert(host::has_sign<T>, "parallel_lookup takes a bias only with signed indices");
        if (bias && !host::is_power_of_two(bias))
            twsim::fail("parallel_lookup: a bias must be a power of two");
    }

    template <unsigned Out = 0, unsigned In>
    TW_INLINE auto fetch(const vector<T, In>& input) {
        constexpr unsigned N = Out ? Out : In;
        static_assert((In == 16 || In == 32) && N <= In && N <= native_vector_length_v<Value>,
                      "fetch takes 16 or 32 indices and returns at most 512 bits");
        vector<Value, N> result(look_up<N>(input.lanes));
        const bool covers_every_index = table_.size << step_bits_ == uint64(1) << host::bits_of<T>;
        host::trace_lookup<Entry, N>(result.origin, input, table_, !covers_every_index);
        if constexpr (sizeof(Value) == 1) host::trace<host::Op::pack, 1>(result.origin, result.origin);
        return result;
    }

  private:
    template <unsigned N, unsigned In>
    TW_LANES host::Lanes<Value, N> look_up(const host::Lanes<T, In>& input) const {
        using Key = std::conditional_t<sizeof(T) < 4, int32, int64>;
        auto places = host::resized<Key>(input);
        for (unsigned lane = 0; step_bits_ && twsim::modes.rounding && lane < N; ++lane) {
            if (places.get(lane) & ((Key(1) << step_bits_) - 1)) {
                twsim::fail("parallel_lookup drops low bits of an index, which needs rounding_mode::floor");
            }
        }
        const Key last = Key(table_.size - 1);
        TW_UNROLL for (auto& chunk : places.chunk) {
            chunk = (chunk >> step_bits_) + Key(bias_);
            if (policy == lut_oor_policy::truncate) chunk &= last;
        }
        places = host::clamped(places, 0, last);
        TW_UNROLL for (auto& chunk : places.chunk) chunk = host::table_offset<Entry>(chunk);
        host::keep_in_memory(places);
        Entry found[N];
        TW_UNROLL for (unsigned lane = 0; lane < N; ++lane) {
            found[lane] = host::table_entry<Entry>(table_.copies, places.get(lane), lane);
        }
        const auto entries = host::Lanes<Entry, N>::read(found);
        if constexpr (sizeof(Value) == 1) {
            return host::narrowed<Value>(entries, twsim::modes.saturation);
        } else {
            return entries;
        }
    }

    Table table_;
    unsigned step_bits_;
    unsigned bias_;
};

template <class T, class Table>
class linear_approx {
    using Offset = typename Table::offset_type;
    using Entry = host::Segment<Offset>;
    using Tag =
        std::conditional_t<host::Floating<T>, accfloat, std::conditional_t<sizeof(T) == 1, acc32, acc64>>;
    using Lane = typename Tag::lane;
    static_assert((host::one_of<T, int8, int16> && host::one_of<Offset, T>) ||
                      (host::one_of<T, int16> && host::one_of<Offset, int32>) ||
                      (host::one_of<T, bfloat16> && host::one_of<Offset, float>),
                  "The device has no linear_approx for these types");
    static_assert(
        std::is_same_v<typename Table::slope_type, std::conditional_t<host::Floating<T>, bfloat16, Offset>>,
        "linear_approx takes slopes of the offsets' type, or bfloat16 ones with float offsets");

  public:
    TW_INLINE linear_approx(const Table& table, unsigned step_bits, int bias = 0, int shift_offset = 0)
        : table_(table), step_bits_(step_bits), bias_(bias), shift_offset_(shift_offset) {
        constexpr unsigned least_step_bits = host::Floating<T> ? 0 : 2 + __builtin_ctz(sizeof(Offset));
        if (step_bits < least_step_bits)
            twsim::fail("linear_approx needs step_bits of at least %u", least_step_bits);
    }

    template <unsigned N>
    TW_INLINE accum<Tag, N> compute(const vector<T, N>& input) {
        static_assert(N <= (sizeof(T) == 1 ? 32 : 16),
                      "linear_approx takes 32 lanes of int8, or 16 of a wider type");
        accum<Tag, N> result(approximate(input.lanes));
        host::Origin<host::File::vector, 512> segments, remainder;
        host::trace<host::Op::move, 1, 2>(remainder, input.origin);
        host::trace_lookup<Entry, N>(segments, input, table_, true);
        host::trace<host::Op::ups, 1>(result.origin, segments);
        host::trace<host::mac_of<Lane>, 1, 2>(result.origin, segments, remainder, result.origin);
        return result;
    }

  private:
    template <unsigned N>
    TW_LANES host::Lanes<Lane, N> approximate(const host::Lanes<T, N>& input) const {
        host::Lanes<Lane, N> result;
        const int64 last = table_.size - 1;
        for (unsigned lane = 0; lane < N; ++lane) {
            const Lane x = input.get(lane);
            int64 whole;
            if constexpr (host::Floating<T>) {
                whole = x == x ? int64(host::least(host::most(__builtin_floorf(x), -0x1p31f), 0x1p31f)) : 0;
            } else {
                whole = x;
            }
            const int64 index = (whole >> step_bits_) + bias_;
            if (host::Integer<T> && index < 0 && !twsim::modes.saturation) {
                twsim::fail("linear_approx: an input lies below the table, which needs saturation to be on");
            }
            const auto [slope, offset] = host::table_entry<Entry>(
                table_.copies, host::table_offset<Entry>(host::least(host::most<int64>(index, 0), last)),
                lane);
            if constexpr (host::Floating<T>) {
                result.set(lane,
                           float(bfloat16::from_bits(__builtin_bit_cast(uint32, slope) >> 16)) * x + offset);
            } else {
                result.set(lane, slope * (x & ((1 << step_bits_) - 1)) + (Lane(offset) << shift_offset_));
            }
        }
        return result;
    }

    Table table_;
    unsigned step_bits_;
    int bias_;
    int shift_offset_;
};

}  // namespace aie
