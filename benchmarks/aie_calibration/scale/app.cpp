// 1,024 16-bit values times a scalar, as in section 4c of MLIR-AIE's programming guide.
#include "scale.h"

struct Graph : adf::graph {
    adf::input_plio in = adf::input_plio::create("in", adf::plio_64_bits, "in.txt");
    adf::output_plio out = adf::output_plio::create("out", adf::plio_64_bits, "out.txt");
    adf::kernel kernel = adf::kernel::create(scale);

    Graph() {
        adf::source(kernel) = "scale.cpp";
        adf::runtime<adf::ratio>(kernel) = 0.9;
        adf::dimensions(kernel.in[0]) = {1024};
        adf::dimensions(kernel.out[0]) = {1024};
        adf::connect(in.out[0], kernel.in[0]);
        adf::connect(kernel.out[0], out.in[0]);
    }
} graph;

int main() {
    graph.init();
    graph.run(4);
    graph.end();
}
