#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace twsim {

class Actor;

// Why an actor cannot go on, and which actor could change that. None could if `on` is null.
struct Wait {
    std::string node;
    std::string why;
    const Actor* on = nullptr;
};

// Actors that one thread runs together: the cores of a cascade chain, or any other actor alone.
struct Group {
    std::vector<Actor*> actors;
    // The rest is the scheduler's, and guarded by its lock.
    bool queued = false;
    bool running = false;
    int thread = -1;
};

// The groups that may have become able to go on.
using Wakes = std::vector<Group*>;

// A part of the array that works by itself: a core, a shared buffer, a PLIO, a DMA to DDR or a merge.
class Actor {
  public:
    virtual ~Actor() = default;

    // Does all that it can without waiting, and says whether that was anything.
    virtual bool step(Wakes& wakes) = 0;
    virtual Wait waiting() const = 0;
    // Allows so many more graph iterations.
    virtual void grant(uint64_t) {}
    virtual bool finished() const { return true; }
    // Whether it leads out of the array, and what the host has given it that it has not moved yet.
    virtual bool is_edge() const { return false; }
    virtual size_t unsent() const { return 0; }
    // A kernel must end a firing on the thread that began it: compilers keep the address of thread-local
    // data.
    virtual bool in_mid_firing() const { return false; }

    Group* group = nullptr;
};

}  // namespace twsim
