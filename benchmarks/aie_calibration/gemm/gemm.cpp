#include "gemm.h"

#include <aie_api/aie.hpp>

namespace {

using Block = aie::mmul<BLOCK_M, BLOCK_K, BLOCK_N, OPERAND, OPERAND, SUM>;
constexpr unsigned steps = SIZE_K / BLOCK_K;

// DOWN x ACROSS blocks of the result are in flight together.
template <class In, class Out>
void gemm(const OPERAND* a, const OPERAND* b, In in, Out out) {
    for (unsigned row = 0; row < SIZE_M / BLOCK_M; row += DOWN) {
        for (unsigned column = 0; column < SIZE_N / BLOCK_N; column += ACROSS) {
            Block sums[DOWN * ACROSS];
            if constexpr (!std::is_null_pointer_v<In>) {
                for (Block& sum : sums) chess_flatten_loop {
                        sum = readincr_v<Block::size_C>(in);
                    }
            }
            for (unsigned step = 0; step < steps; ++step) STEP_DIRECTIVE {
                    aie::vector<OPERAND, Block::size_A> left[DOWN];
                    aie::vector<OPERAND, Block::size_B> right[ACROSS];
                    for (unsigned i = 0; i < DOWN; ++i) chess_flatten_loop {
                            left[i] =
                                aie::load_v<Block::size_A>(a + ((row + i) * steps + step) * Block::size_A);
                        }
                    for (unsigned j = 0; j < ACROSS; ++j) chess_flatten_loop {
                            right[j] =
                                aie::load_v<Block::size_B>(b + ((column + j) * steps + step) * Block::size_B);
                        }
                    for (unsigned i = 0; i < DOWN * ACROSS; ++i) chess_flatten_loop {
                            sums[i].mac(left[i / ACROSS], right[i % ACROSS]);
                        }
                }
            for (Block& sum : sums) chess_flatten_loop {
                    if constexpr (std::is_same_v<Out, RESULT*>) {
                        aie::store_v(out, sum.to_vector<RESULT>());
                        out += Block::size_C;
                    } else {
                        writeincr(out, sum.to_accum());
                    }
                }
        }
    }
}

}  // namespace

void gemm_alone(adf::input_buffer<OPERAND>& a, adf::input_buffer<OPERAND>& b, adf::output_buffer<RESULT>& c) {
    gemm(a.data(), b.data(), nullptr, c.data());
}

void gemm_first(adf::input_buffer<OPERAND>& a, adf::input_buffer<OPERAND>& b, output_cascade<SUM>* out) {
    gemm(a.data(), b.data(), nullptr, out);
}

void gemm_middle(adf::input_buffer<OPERAND>& a, adf::input_buffer<OPERAND>& b, input_cascade<SUM>* in,
                 output_cascade<SUM>* out) {
    gemm(a.data(), b.data(), in, out);
}

void gemm_last(adf::input_buffer<OPERAND>& a, adf::input_buffer<OPERAND>& b, input_cascade<SUM>* in,
               adf::output_buffer<RESULT>& c) {
    gemm(a.data(), b.data(), in, c.data());
}
