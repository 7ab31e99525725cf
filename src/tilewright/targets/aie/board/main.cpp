// Runs the model on the board:  host XCLBIN INPUT... OUTPUT...
//
// There is a file for each port, in the order of board.h. It holds any whole number of calls as raw
// little-endian values. weights.bin and constants.bin are read from the folder of the XCLBIN.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "xrt/xrt_bo.h"
#include "xrt/xrt_device.h"
#include "xrt/xrt_graph.h"
#include "xrt/xrt_hw_context.h"
#include "xrt/xrt_kernel.h"

#include "board.h"
#include "stages.h"

namespace {

using namespace tw::board;
using Bytes = std::vector<char>;

constexpr size_t kBeat = 16, kLine = 64;
constexpr size_t kBatchBytes = size_t(32) << 20;

size_t whole_lines(size_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

Bytes read_file(const std::string& path, size_t bytes) {
    std::ifstream file(path, std::ios::binary);
    Bytes content{std::istreambuf_iterator<char>(file), {}};
    if (!file || content.size() != bytes) {
        throw std::runtime_error(path + " must hold " + std::to_string(bytes) + " bytes");
    }
    return content;
}

// One mover, with the DDR that its lanes use.
class Mover {
  public:
    Mover(const xrt::hw_context& context, const Unit& unit, size_t most_calls)
        : unit_(unit), kernel_(context, unit.name), run_(kernel_) {
        size_t bytes = unit.lanes.size() * kLine;
        for (const Lane& lane : unit.lanes) {
            starts_.push_back(bytes);
            bytes += whole_lines(most_calls * lane.bytes);
        }
        // The host packs and unpacks in this buffer, which the driver would otherwise map uncached.
        memory_ = xrt::bo(context, bytes, xrt::bo::flags::cacheable, kernel_.group_id(0));
        for (int argument = 0; argument < unit.pointers; ++argument) run_.set_arg(argument, memory_);
        data_ = memory_.map<char*>();
    }

    void add_streams(std::vector<void*>& streams) const {
        for (size_t start : starts_) streams.push_back(data_ + start);
    }

    void start(size_t calls) {
        for (size_t n = 0; n < starts_.size(); ++n) {
            const Lane& lane = unit_.lanes[n];
            const size_t total = calls * lane.bytes, group = lane.times > 1 ? lane.group_bytes : total;
            const uint32_t description[] = {uint32_t(starts_[n] / kBeat), uint32_t(group / kBeat),
                                            uint32_t(total / group), lane.times};
            std::memcpy(data_ + n * kLine, description, sizeof description);
        }
        memory_.sync(XCL_BO_SYNC_BO_TO_DEVICE);
        run_.start();
    }

    void wait() {
        if (run_.wait() != ERT_CMD_STATE_COMPLETED)
            throw std::runtime_error(std::string(unit_.name) + " failed");
    }

    void fetch() { memory_.sync(XCL_BO_SYNC_BO_FROM_DEVICE); }

  private:
    const Unit& unit_;
    xrt::kernel kernel_;
    xrt::run run_;
    xrt::bo memory_;
    char* data_;
    std::vector<size_t> starts_;
};

// The movers of one direction, and where each PLIO's data lies.
struct Side {
    Side(const xrt::hw_context& context, const std::vector<Unit>& units, size_t most_calls) {
        movers.reserve(units.size());
        for (const Unit& unit : units) movers.emplace_back(context, unit, most_calls).add_streams(streams);
    }

    std::vector<Mover> movers;
    std::vector<void*> streams;
};

// A batch of calls for each port.
struct Ports {
    Ports(const std::vector<size_t>& sizes, size_t calls) {
        for (size_t bytes : sizes) pointers.push_back(arrays.emplace_back(calls * bytes).data());
    }

    std::vector<Bytes> arrays;
    std::vector<void*> pointers;
};

size_t calls_in(std::vector<std::ifstream>& files, char** paths) {
    size_t calls = 0;
    for (size_t port = 0; port < files.size(); ++port) {
        if (!files[port]) throw std::runtime_error(std::string(paths[port]) + " cannot be read");
        const size_t bytes = size_t(files[port].seekg(0, std::ios::end).tellg());
        files[port].seekg(0);
        if (port == 0) calls = bytes / kInputBytes[0];
        if (bytes != calls * kInputBytes[port]) {
            throw std::runtime_error(std::string(paths[port]) + " must hold " + std::to_string(calls) +
                                     " calls of " + std::to_string(kInputBytes[port]) + " bytes");
        }
    }
    return calls;
}

void require_indices_in_range(const int64_t* fault) {
    if (!fault[0]) return;
    throw std::runtime_error("the index " + std::to_string(fault[1]) + " in the input is outside 0.." +
                             std::to_string(fault[2] - 1));
}

void run(const std::string& xclbin, char** input_paths, char** output_paths) {
    std::vector<std::ifstream> input_files;
    for (size_t port = 0; port < kInputBytes.size(); ++port)
        input_files.emplace_back(input_paths[port], std::ios::binary);
    const size_t calls = calls_in(input_files, input_paths);
    const size_t batch = std::max<size_t>(1, std::min(calls, kBatchBytes / kStreamBytes));

    const std::string folder = xclbin.substr(0, xclbin.find_last_of('/') + 1);
    const Bytes weights = read_file(folder + "weights.bin", kWeightBytes);
    Bytes constant_bytes = read_file(folder + "constants.bin", kConstantBytes);
    std::vector<void*> constants;
    for (size_t offset : kConstantOffsets) constants.push_back(constant_bytes.data() + offset);

    xrt::device device(0);
    const xrt::hw_context context(device, device.register_xclbin(xrt::xclbin(xclbin)));
    xrt::graph graph(context, kGraph);
    graph.reset();
    write_parameters(graph, weights.data());
    Side feeding(context, kFeeders, batch), draining(context, kDrainers, batch);
    Ports inputs(kInputBytes, batch), outputs(kOutputBytes, batch);
    std::vector<std::ofstream> output_files;
    for (size_t port = 0; port < kOutputBytes.size(); ++port)
        output_files.emplace_back(output_paths[port], std::ios::binary);

    std::chrono::duration<double, std::micro> on_device{0};
    for (size_t done = 0; done < calls; done += batch) {
        const size_t count = std::min(batch, calls - done);
        for (size_t port = 0; port < input_files.size(); ++port) {
            if (!input_files[port].read(inputs.arrays[port].data(), count * kInputBytes[port])) {
                throw std::runtime_error(std::string(input_paths[port]) + " cannot be read");
            }
        }
        int64_t fault[3] = {};
        tw::host::pack(count, constants.data(), inputs.pointers.data(), feeding.streams.data(), fault);
        require_indices_in_range(fault);

        const auto start = std::chrono::steady_clock::now();
        for (Mover& mover : draining.movers) mover.start(count);
        graph.run(uint32_t(count));
        for (Mover& mover : feeding.movers) mover.start(count);
        for (Mover& mover : feeding.movers) mover.wait();
        for (Mover& mover : draining.movers) mover.wait();
        graph.wait();
        for (Mover& mover : draining.movers) mover.fetch();
        on_device += std::chrono::steady_clock::now() - start;

        tw::host::unpack(count, constants.data(), inputs.pointers.data(), draining.streams.data(),
                         outputs.pointers.data(), fault);
        require_indices_in_range(fault);
        for (size_t port = 0; port < output_files.size(); ++port) {
            if (!output_files[port].write(outputs.arrays[port].data(), count * kOutputBytes[port]).flush()) {
                throw std::runtime_error(std::string(output_paths[port]) + " cannot be written");
            }
        }
    }
    std::printf("%zu calls in %.1f us, from DDR to DDR\n", calls, on_device.count());
}

}  // namespace

int main(int count, char** arguments) {
    if (size_t(count) != 2 + kInputBytes.size() + kOutputBytes.size()) {
        std::fprintf(stderr, "usage: %s XCLBIN, then %zu input files, then %zu output files\n", arguments[0],
                     kInputBytes.size(), kOutputBytes.size());
        return 2;
    }
    try {
        run(arguments[1], arguments + 2, arguments + 2 + kInputBytes.size());
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
    return 0;
}
