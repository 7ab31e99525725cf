// Buffer ports as kernels see them.
#pragma once

#include <type_traits>

#include <aie_api/aie.hpp>

#include "binding.h"

namespace twsim {

TW_LANES int port_of(const Binding& binding) { return binding.port; }

TW_INLINE void acquire_traced(Binding& buffer) {
    acquire(buffer);
#if TILEWRIGHT_CHECKED
    trace_sync(Sync::acquire, port_of(buffer), 0);
#endif
}

TW_INLINE void release_traced(Binding& buffer) {
#if TILEWRIGHT_CHECKED
    trace_sync(Sync::release, port_of(buffer), 0);
#endif
    release(buffer);
}

}  // namespace twsim

namespace adf {

inline constexpr unsigned inherited_extent = ~0u;

template <unsigned... Sizes>
struct extents {
    static constexpr unsigned elements = ((Sizes == inherited_extent ? 0 : Sizes) * ...);
};

template <unsigned Samples>
struct margin {
    static constexpr unsigned samples = Samples;
};

namespace locking {
struct sync {};
struct async {};
}  // namespace locking

namespace addressing {
struct linear {};
struct circular {};
}  // namespace addressing

template <class Extents = extents<inherited_extent>, class Locking = locking::sync,
          class Addressing = addressing::linear, class Margin = margin<0>>
struct io_buffer_config {
    static constexpr unsigned elements = Extents::elements;
    static constexpr unsigned margin = Margin::samples;
    static constexpr bool asynchronous = std::is_same_v<Locking, locking::async>;
    static constexpr bool circular = std::is_same_v<Addressing, addressing::circular>;
};

template <class T, class Direction, class Config = io_buffer_config<>>
class io_buffer {
  public:
    using value_type = T;

    io_buffer(const io_buffer&) = delete;

    TW_INLINE T* data() const { return reinterpret_cast<T*>(binding_.at); }
    TW_INLINE unsigned size() const { return binding_.elements; }
    static constexpr unsigned margin() { return Config::margin; }

    TW_INLINE void acquire()
        requires(Config::asynchronous)
    {
        twsim::acquire_traced(binding_);
    }

    TW_INLINE void release()
        requires(Config::asynchronous)
    {
        twsim::release_traced(binding_);
    }

  private:
    twsim::Binding binding_;
};

#define TW_BUFFER_PORT(name, side, lock, address)                                           \
    template <class T, class Extents = extents<inherited_extent>, class Margin = margin<0>> \
    using name =                                                                            \
        io_buffer<T, direction::side, io_buffer_config<Extents, locking::lock, addressing::address, Margin>>

TW_BUFFER_PORT(input_buffer, in, sync, linear);
TW_BUFFER_PORT(output_buffer, out, sync, linear);
TW_BUFFER_PORT(input_async_buffer, in, async, linear);
TW_BUFFER_PORT(output_async_buffer, out, async, linear);
TW_BUFFER_PORT(input_circular_buffer, in, sync, circular);
TW_BUFFER_PORT(output_circular_buffer, out, sync, circular);
TW_BUFFER_PORT(input_async_circular_buffer, in, async, circular);
TW_BUFFER_PORT(output_async_circular_buffer, out, async, circular);

#undef TW_BUFFER_PORT

template <class T, unsigned Size = inherited_extent, unsigned Margin = 0>
using input_buffer_1d = input_buffer<T, extents<Size>, margin<Margin>>;
template <class T, unsigned Size = inherited_extent>
using output_buffer_1d = output_buffer<T, extents<Size>>;

}  // namespace adf
