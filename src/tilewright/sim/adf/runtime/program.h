#pragma once

#include "machine.h"

namespace twsim {

// The graph of a project's own main(), from its init() on.
class Program {
  public:
    explicit Program(Design& design);

    // Fails if main() has not called init() yet.
    static Program& initialized();

    void run(int iterations);
    // Lets the graph do all that it can.
    void advance();
    void finish();
    void await(const DdrChannel& channel);

    Design& design;
    Machine machine;

  private:
    std::vector<Node*> plios_;
    std::deque<Bytes> inputs_;
    bool zero_fill_;
    bool started_ = false;
    bool endless_ = false;
};

}  // namespace twsim
