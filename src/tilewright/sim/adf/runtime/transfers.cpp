// The calls with which a project's main() moves data between DDR and the array.
#include <cstdlib>
#include <map>

#include "adf/global_memory.h"
#include "program.h"

using namespace twsim;

namespace {

constexpr size_t page_bytes = 4096;
constexpr size_t dma_word = 4;

// What GMIO::malloc has given out. A global's constructor may already ask.
std::map<const char*, size_t>& allocations() {
    static auto* all = new std::map<const char*, size_t>;
    return *all;
}

void require_reachable(const Node& node, const char* address, size_t bytes) {
    auto refuse = [&](const std::string& why) {
        throw Fault{format("a transfer of %zu bytes %s", bytes, why.c_str()), node.name};
    };
    auto after = allocations().upper_bound(address);
    if (after == allocations().begin()) refuse("is not in memory from GMIO::malloc");
    const auto& [start, size] = *--after;
    const size_t offset = address - start;
    if (offset >= size) refuse("is not in memory from GMIO::malloc");
    if (bytes > size - offset)
        refuse(format("at offset %zu runs past the %zu bytes from GMIO::malloc", offset, size));
    if (offset % dma_word || bytes % dma_word)
        refuse(format("at offset %zu is not whole 32-bit words", offset));
}

DdrChannel& channel_behind(const Node& node, const Pin& pin) {
    if (pin.node != &node) throw Fault{"main() names a port that is not this buffer's", node.name};
    return Program::initialized().machine.ddr(pin);
}

DdrChannel& channel_behind(const Node& gmio) {
    return channel_behind(gmio, *(gmio.inputs().empty() ? gmio.outputs() : gmio.inputs())[0]);
}

}  // namespace

namespace adf {

void* GMIO::malloc(size_t bytes) {
    char* memory = static_cast<char*>(std::aligned_alloc(page_bytes, (bytes / page_bytes + 1) * page_bytes));
    if (!memory) return nullptr;
    fill_fresh(memory, bytes);
    allocations()[memory] = bytes;
    return memory;
}

// The graph runs late, so a transfer may still need the memory. It is only forgotten.
void GMIO::free(void* address) {
    if (address && !allocations().erase(static_cast<char*>(address)))
        fail("main() gives GMIO::free memory that is not from GMIO::malloc");
}

return_code GMIO::start(const void* address, size_t bytes) {
    DdrChannel& channel = channel_behind(node());
    require_reachable(node(), static_cast<const char*>(address), bytes);
    channel.start(static_cast<const char*>(address), bytes);
    return ok;
}

return_code GMIO::wait() {
    Program::initialized().await(channel_behind(node()));
    return ok;
}

void external_buffer_base::setAddress(const void* address) {
    node().address = static_cast<const char*>(address);
}

return_code external_buffer_base::start(const port_base& port) {
    DdrChannel& channel = channel_behind(node(), *port.pin);
    if (!node().address) throw Fault{"main() starts a transfer before it calls setAddress()", node().name};
    require_reachable(node(), node().address, node().buffer_bytes());
    channel.start(node().address);
    return ok;
}

return_code external_buffer_base::wait(const port_base& port) {
    Program::initialized().await(channel_behind(node(), *port.pin));
    return ok;
}

}  // namespace adf
