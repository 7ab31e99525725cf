// The ways between the array and DDR. Each port is a DMA channel of an interface tile, which the host starts.
#pragma once

#include <string>
#include <vector>

#include "graph.h"

namespace adf {

// Moves bytes as they lie. The graph runs inside wait() and the calls that block.
class GMIO : public io_base {
  public:
    static void* malloc(size_t bytes);
    static void free(void* address);

    return_code wait();

  protected:
    void make(bool is_input, const std::string& name, size_t burst_bytes, size_t mb_per_s);
    return_code start(const void* address, size_t bytes);
};

class input_gmio : public GMIO {
  public:
    static input_gmio create(const std::string& name, size_t burst_bytes, size_t mb_per_s) {
        input_gmio created;
        created.make(true, name, burst_bytes, mb_per_s);
        return created;
    }
    static input_gmio create(size_t burst_bytes, size_t mb_per_s) {
        return create("", burst_bytes, mb_per_s);
    }

    return_code gm2aie_nb(const void* address, size_t bytes) { return start(address, bytes); }
    return_code gm2aie(const void* address, size_t bytes) { return start(address, bytes), wait(); }
};

class output_gmio : public GMIO {
  public:
    static output_gmio create(const std::string& name, size_t burst_bytes, size_t mb_per_s) {
        output_gmio created;
        created.make(false, name, burst_bytes, mb_per_s);
        return created;
    }
    static output_gmio create(size_t burst_bytes, size_t mb_per_s) {
        return create("", burst_bytes, mb_per_s);
    }

    return_code aie2gm_nb(void* address, size_t bytes) { return start(address, bytes); }
    return_code aie2gm(void* address, size_t bytes) { return start(address, bytes), wait(); }
};

// A transfer is one pass of a port's tilings over the memory at the address last set.
class external_buffer_base : public node_base {
  public:
    void setAddress(const void* address);
    return_code gm2aie_nb(const output_port& port) { return start(port); }
    return_code aie2gm_nb(const input_port& port) { return start(port); }
    return_code wait(const port_base& port);

  protected:
    void make(twsim::Element element, const std::vector<uint32_t>& shape, uint32_t inputs, uint32_t outputs);

  private:
    return_code start(const port_base& port);
};

template <class T>
class external_buffer : public external_buffer_base {
  public:
    static external_buffer create(const std::vector<uint32_t>& shape, uint32_t inputs, uint32_t outputs);
};

}  // namespace adf
