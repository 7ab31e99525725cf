// Windows, the older form of buffer ports: a ring with a cursor, whose size the connection gives.
#pragma once

#include "streams.h"

namespace twsim {

// A view of a Binding.
template <class T, Side side>
struct Window {
    Window(const Window&) = delete;

    TW_LANES T* at() const { return ptr; }
    TW_LANES void advance(int elements) {
        const int count = int(size);
        ptr = buffer + ((ptr - buffer + elements) % count + count) % count;
    }

    T* buffer;
    T* ptr;
    unsigned size;
    int port;
};

}  // namespace twsim

template <class T>
struct input_window : twsim::Window<T, twsim::Side::in> {};
template <class T>
struct output_window : twsim::Window<T, twsim::Side::out> {};

#define TW_WINDOW template <class T, twsim::Side side>
#define TW_VECTOR_WINDOW template <unsigned Lanes, class T, twsim::Side side>

TW_WINDOW TW_INLINE void window_incr(twsim::Window<T, side>* window, int count) { window->advance(count); }
TW_WINDOW TW_INLINE void window_decr(twsim::Window<T, side>* window, int count) { window->advance(-count); }
TW_WINDOW TW_INLINE T window_read(twsim::Window<T, side>* window) { return *window->at(); }

TW_VECTOR_WINDOW TW_INLINE aie::vector<T, Lanes> window_read_v(twsim::Window<T, side>* window) {
    return aie::load_v<Lanes>(window->at());
}

// A read that moves the cursor, for a scalar or a vector, as a result or into a variable.
#define TW_READ(name, step)                                                                     \
    TW_WINDOW TW_INLINE T name(twsim::Window<T, side>* window) {                                \
        const T value = window_read(window);                                                    \
        window->advance(step);                                                                  \
        return value;                                                                           \
    }                                                                                           \
    TW_VECTOR_WINDOW TW_INLINE aie::vector<T, Lanes> name##_v(twsim::Window<T, side>* window) { \
        const auto value = window_read_v<Lanes>(window);                                        \
        window->advance(step * int(Lanes));                                                     \
        return value;                                                                           \
    }
#define TW_READ_INTO(name)                                                                               \
    TW_WINDOW TW_INLINE void name(twsim::Window<T, side>* window, T& value) { value = name(window); }    \
    TW_VECTOR_WINDOW TW_INLINE void name(twsim::Window<T, side>* window, aie::vector<T, Lanes>& value) { \
        value = name##_v<Lanes>(window);                                                                 \
    }
TW_READ(window_readincr, 1)
TW_READ(window_readdecr, -1)
TW_READ_INTO(window_read)
TW_READ_INTO(window_readincr)
TW_READ_INTO(window_readdecr)

template <class T>
TW_INLINE void window_write(output_window<T>* window, std::type_identity_t<T> value) {
    *window->at() = value;
}

template <class T, unsigned Lanes>
TW_INLINE void window_write(output_window<T>* window, const aie::vector<T, Lanes>& value) {
    aie::store_v(window->at(), value);
}

template <class T>
TW_INLINE void window_writeincr(output_window<T>* window, std::type_identity_t<T> value) {
    window_write(window, value);
    window->advance(1);
}

template <class T, unsigned Lanes>
TW_INLINE void window_writeincr(output_window<T>* window, const aie::vector<T, Lanes>& value) {
    window_write(window, value);
    window->advance(Lanes);
}

TW_WINDOW TW_INLINE void window_acquire(twsim::Window<T, side>* window) {
    twsim::acquire_traced(*reinterpret_cast<twsim::Binding*>(window));
}

TW_WINDOW TW_INLINE void window_release(twsim::Window<T, side>* window) {
    twsim::release_traced(*reinterpret_cast<twsim::Binding*>(window));
}

// The spellings from before templates, such as input_window_int32 and window_readincr_v8.
#define TW_LANE_COUNT(n)                                                                   \
    TW_WINDOW TW_INLINE auto window_read_v##n(twsim::Window<T, side>* window) {            \
        return window_read_v<n>(window);                                                   \
    }                                                                                      \
    TW_WINDOW TW_INLINE auto window_readincr_v##n(twsim::Window<T, side>* window) {        \
        return window_readincr_v<n>(window);                                               \
    }                                                                                      \
    TW_WINDOW TW_INLINE void window_incr_v##n(twsim::Window<T, side>* window, int count) { \
        window->advance(n * count);                                                        \
    }                                                                                      \
    TW_WINDOW TW_INLINE void window_decr_v##n(twsim::Window<T, side>* window, int count) { \
        window->advance(-n * count);                                                       \
    }                                                                                      \
    template <class T>                                                                     \
    TW_INLINE auto readincr_v##n(input_stream<T>* port) {                                  \
        return readincr_v<n>(port);                                                        \
    }
#define TW_PORT_TYPES(type)                           \
    using input_window_##type = input_window<type>;   \
    using output_window_##type = output_window<type>; \
    using input_stream_##type = input_stream<type>;   \
    using output_stream_##type = output_stream<type>;
// clang-format off
TW_LANE_COUNT(4) TW_LANE_COUNT(8) TW_LANE_COUNT(16) TW_LANE_COUNT(32) TW_LANE_COUNT(64)
TW_PORT_TYPES(int8) TW_PORT_TYPES(int16) TW_PORT_TYPES(int32) TW_PORT_TYPES(int64)
TW_PORT_TYPES(uint8) TW_PORT_TYPES(uint16) TW_PORT_TYPES(uint32) TW_PORT_TYPES(uint64)
TW_PORT_TYPES(cint16) TW_PORT_TYPES(cint32) TW_PORT_TYPES(float) TW_PORT_TYPES(cfloat) TW_PORT_TYPES(bfloat16)
// clang-format on

#undef TW_WINDOW
#undef TW_VECTOR_WINDOW
#undef TW_READ
#undef TW_READ_INTO
#undef TW_LANE_COUNT
#undef TW_PORT_TYPES
