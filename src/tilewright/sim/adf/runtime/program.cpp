// The graph calls of a project's own main(). Python talks to the program through files in one folder.
#include "program.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "adf/entry.h"
#include "globals.h"

using namespace twsim;

namespace {

constexpr uint64_t for_ever = uint64_t(1) << 40;

std::string path_of(const std::string& name) {
    const char* folder = std::getenv("TILEWRIGHT_SIM_FOLDER");
    return std::string(folder ? folder : ".") + '/' + name;
}

void save(const std::string& name, const char* data, size_t bytes) {
    FILE* file = std::fopen(path_of(name).c_str(), "ab");
    if (!file || (bytes && std::fwrite(data, 1, bytes, file) != bytes) || std::fclose(file)) {
        std::perror(path_of(name).c_str());
        std::_Exit(1);
    }
}

Bytes load(const std::string& name) {
    Bytes data;
    if (FILE* file = std::fopen(path_of(name).c_str(), "rb")) {
        char block[1 << 16];
        while (size_t count = std::fread(block, 1, sizeof block, file))
            data.insert(data.end(), block, block + count);
        std::fclose(file);
    }
    return data;
}

[[noreturn]] void leave_with(const char* name, const std::string& report) {
    save(name, report.data(), report.size());
    std::fflush(nullptr);
    std::_Exit(0);
}

// A fault in a global's constructor has no caller to catch it, so every fault is left to end up here.
[[noreturn]] void report_fault() {
    try {
        if (std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
    } catch (const Fault& fault) {
        leave_with("fault.json", to_json(fault));
    } catch (const std::exception& error) {
        leave_with("fault.json", to_json({format("the program throws: %s", error.what()), ""}));
    } catch (...) {
    }
    std::abort();
}

// An input that feeds only outputs has no iterations to end it.
bool is_loopback(const Pin& input) {
    for (const Wire& wire : input.sinks) {
        if (wire.to->node->role != Role::plio && !wire.to->node->is_in_ddr()) return false;
    }
    return true;
}

Program* program = nullptr;

void end_program() {
    static bool ended = false;
    if (std::exchange(ended, true)) return;
    program->finish();
    if (const char* trace = std::getenv("TILEWRIGHT_SIM_TRACE")) mode.write_traces(trace);
}

void give_each_tile_its_globals(Design& design) {
    static auto& of_source = *new std::map<int, TileGlobals>;  // The graph may still run at exit.
    std::vector<Node*> kernels = design.with_role(Role::kernel);
    for (size_t index = 0; index < kernels.size(); ++index) {
        int source = source_of_kernel[index];
        kernels[index]->globals =
            &of_source.try_emplace(source, section_marks[source](), section_marks[source + 1]())
                 .first->second;
    }
}

template <class T>
void write_as(Pin& parameter, long double value) {
    T converted = static_cast<T>(value);
    write_parameter(parameter, &converted, sizeof converted);
}

}  // namespace

Program::Program(Design& design)
    : design(design),
      machine(design),
      plios_(design.with_role(Role::plio)),
      zero_fill_(std::getenv("TILEWRIGHT_SIM_ZERO_FILL")) {
    for (size_t index = 0; index < plios_.size(); ++index) {
        if (!plios_[index]->inputs().empty()) continue;
        const Bytes& data = inputs_.emplace_back(load(format("%zu.bin", index)));
        InputPlio& input = machine.input(*plios_[index]);
        input.feed(data.data(), data.size(), zero_fill_ && !is_loopback(*plios_[index]->outputs()[0]));
        const Bytes ends = load(format("%zu.ends", index));
        input.packet_ends.resize(ends.size() / sizeof(uint64_t));
        std::copy(ends.begin(), ends.end(), reinterpret_cast<char*>(input.packet_ends.data()));
    }
    // main() has updates and transfers only for the iterations that it asks for itself.
    for (Pin& pin : design.pins) {
        if (!zero_fill_ || !pin.node) continue;
        pin.type.asynchronous |= pin.type.kind == Kind::parameter;
        if (pin.node->is_in_ddr()) machine.ddr(pin).free_running = pin.source || !is_loopback(pin);
    }
}

Program& Program::initialized() {
    if (!program) fail("main() uses the graph before it calls init()");
    return *program;
}

void Program::run(int iterations) {
    if (const char* chosen = std::getenv("TILEWRIGHT_SIM_ITERATIONS")) {
        iterations = started_ ? 0 : std::atoi(chosen);
    }
    if (!endless_) machine.grant(iterations < 0 ? for_ever : iterations);
    endless_ |= iterations < 0;
    started_ = true;
}

void Program::advance() {
    machine.run(1);
    for (size_t index = 0; index < plios_.size(); ++index) {
        if (plios_[index]->inputs().empty()) continue;
        OutputPlio& output = machine.output(*plios_[index]);
        save(format("%zu.bin", index), output.received.data(), output.received.size());
        save(format("%zu.ends", index), reinterpret_cast<const char*>(output.packet_ends.data()),
             output.packet_ends.size() * sizeof(uint64_t));
        output.received.clear();
        output.packet_ends.clear();
    }
}

void Program::finish() {
    advance();
    machine.require_finished(endless_);
}

void Program::await(const DdrChannel& channel) {
    if (!channel.pending()) return;
    advance();
    if (!zero_fill_) machine.require_idle(channel);
}

namespace adf {

graph::graph() { std::set_terminate(report_fault); }

return_code graph::init() {
    if (program) fail("the simulator does not implement several top-level graphs, or a second init()");
    if (std::getenv("TILEWRIGHT_SIM_DESCRIBE")) leave_with("design.json", Design::current().to_json());
    if (std::getenv("TILEWRIGHT_SIM_TRACE")) mode.keep_traces();
    tolerate_reads_past_end = true;
    give_each_tile_its_globals(Design::current());
    program = new Program(Design::current());
    std::atexit(end_program);
    return ok;
}

return_code graph::run(int iterations) {
    Program::initialized().run(iterations);
    return ok;
}

return_code graph::wait() {
    Program::initialized().finish();
    return ok;
}

return_code graph::end() {
    Program::initialized();
    end_program();
    return ok;
}

return_code graph::wait(unsigned) { return wait(); }
return_code graph::end(unsigned) { return end(); }

return_code graph::write_parameter(const port_base& port, const void* values, size_t bytes) {
    for (Pin* parameter : parameters_behind(Program::initialized().design, *port.pin)) {
        twsim::write_parameter(*parameter, values, bytes);
    }
    return ok;
}

return_code graph::write_number(const port_base& port, long double value) {
    for (Pin* parameter : parameters_behind(Program::initialized().design, *port.pin)) {
        const Element& element = parameter->type.element;
        if (!std::strcmp(element.name, "float")) {
            write_as<float>(*parameter, value);
        } else if (std::strstr(element.name, "float") || element.name[0] == 'c') {
            fail("%s is a %s, and is updated with a plain number", parameter->label().c_str(), element.name);
        } else {
            // The host is little-endian, so a narrower integer is the first bytes of a wider one.
            uint64_t bits = value < 0 ? uint64_t(int64_t(value)) : uint64_t(value);
            twsim::write_parameter(*parameter, &bits, element.bits / 8);
        }
    }
    return ok;
}

return_code graph::read_parameter(const port_base& port, void* values, size_t bytes) {
    Pin& parameter = *parameters_behind(Program::initialized().design, *port.pin)[0];
    if (bytes != parameter.bytes()) {
        fail("%s holds %zu bytes, and is read as %zu", parameter.label().c_str(), parameter.bytes(), bytes);
    }
    program->advance();
    if (parameter.values.empty())
        fail("main() reads %s, which no firing has written", parameter.label().c_str());
    std::memcpy(values, parameter.values.front().data(), bytes);
    if (!parameter.type.asynchronous) parameter.values.pop_front();
    return ok;
}

}  // namespace adf
